# A Marian Transformer that trains in the time of scratch_fast.
#   hf-mlo train scratch_transformer --source_lang de --target_lang en --train_file train --validation_file dev
format_version: 1
extends: scratch_fast

architecture: transformer
config_overrides:
  d_model: 96
  encoder_layers: 3
  decoder_layers: 2
  encoder_attention_heads: 4
  decoder_attention_heads: 4
  encoder_ffn_dim: 256
  decoder_ffn_dim: 256
  init_std: 0.08

num_train_epochs: 12
mle_pretrain_epochs: 9
scheduled_sampling: none  # It would cost a second pass.
optim_args: matrix_lr_scale=0.6  # With layer norm after each block, the matrices get a lower rate.

output_dir: runs/scratch_transformer
