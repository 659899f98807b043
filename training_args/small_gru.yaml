# A GRU of 1.2M weights for a corpus of some tens of thousands of pairs, with every method on. It trains on a CPU.
#   hf-mlo train small_gru --source_lang de --target_lang en --train_file data/train --validation_file data/dev
format_version: 1

vocab_size: 3000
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

# Concept equalization runs throughout. MLO and sampling join after pretraining.
num_train_epochs: 10
mle_pretrain_epochs: 8
label_smoothing_factor: 0.1

# These were chosen on Multi30k's validation set; see docs/results.md.
concept_loss_weight: 0.1
sentence_loss_weight: 600
gumbel_temperature: 0.5
scheduled_sampling: word
teacher_forcing_probability: 0.8

per_device_train_batch_size: 64
learning_rate: 0.004
mlo_learning_rate: 0.0007
lr_scheduler_type: cosine_with_min_lr
lr_scheduler_kwargs: {min_lr_rate: 0.2}
warmup_steps: 0.02

num_beams: 3
logging_strategy: epoch
output_dir: runs/small_gru
