# scratch_fast with a larger GRU, more dropout and twice the epochs. docs/results.md has its score and its time.
#   hf-mlo train scratch_best --source_lang de --target_lang en --train_file data/train --validation_file data/dev
format_version: 1
extends: scratch_fast

config_overrides:
  embedding_size: 160
  hidden_size: 192
  encoder_hidden_size: 128
  attention_size: 96
  encoder_layers: 2
  dropout: 0.25

num_train_epochs: 20
mle_pretrain_epochs: 16
max_tokens_per_batch: 2000
learning_rate: 0.007

output_dir: runs/scratch_best
