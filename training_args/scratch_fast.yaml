# A GRU of 1.5M weights that trains on one CPU core. It was tuned on 29,000 image captions; see docs/results.md.
#   hf-mlo train scratch_fast --source_lang de --target_lang en --train_file data/train --validation_file data/dev
format_version: 1

vocab_size: 4000
separate_vocabularies: true

architecture: rnnsearch
config_overrides:
  embedding_size: 128
  hidden_size: 128
  encoder_hidden_size: 96
  attention_size: 64
  encoder_layers: 1
  conditional_gru: true
  dropout: 0.15
  tie_word_embeddings: true

# MLO and sampling join after pretraining, while the rate goes on falling.
num_train_epochs: 10
mle_pretrain_epochs: 7
label_smoothing_factor: 0.1

sentence_loss_weight: 40
sentence_loss_per_token: true
gumbel_temperature: 0.5
scheduled_sampling: word
teacher_forcing_probability: 0.8

# Batches by tokens, and a sentence term by tokens, carry over to longer and shorter sentences.
optim: muon
max_tokens_per_batch: 1500
learning_rate: 0.008
weight_decay: 0.15
adam_beta2: 0.98
lr_scheduler_type: linear
warmup_steps: 0.03

num_beams: 5
choose_length_penalty: true
logging_strategy: epoch
output_dir: runs/scratch_fast
