# A first run that needs no download: a small GRU learns a synthetic German-English corpus, with every method on.
# The corpus comes from a seeded grammar in the package, so its scores say nothing about real text.
format_version: 1

source_lang: de
target_lang: en
train_file: synthetic:train
validation_file: synthetic:validation
test_file: synthetic:test
vocab_size: 900
max_target_length: 40

architecture: rnnsearch
config_overrides:
  embedding_size: 64
  hidden_size: 96
  encoder_layers: 1
  conditional_gru: true
  dropout: 0.1
  tie_word_embeddings: true

# Concept equalization runs throughout. MLO, at its default weights, and sampling join after pretraining.
num_train_epochs: 7
mle_pretrain_epochs: 6
concept_loss_weight: 1.0
scheduled_sampling: word
loss_sensitive_sampling: false  # The loss falls to nearly 0 here, and would take teacher forcing with it.

per_device_train_batch_size: 48
learning_rate: 0.01
mlo_learning_rate: 0.002
lr_scheduler_type: constant

num_beams: 3
logging_strategy: epoch
output_dir: runs/quickstart
