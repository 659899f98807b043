# The workload of benchmarks/speed.py: a GRU of JoeyNMT's size on Multi30k, in float32, training only.
# The data is as for multi30k_de_en. Flags turn the other objectives on.
format_version: 1

source_lang: de
target_lang: en
train_file: data/multi30k/train
vocab_size: 8000
separate_vocabularies: true

architecture: rnnsearch
config_overrides:
  embedding_size: 256
  encoder_hidden_size: 256
  encoder_layers: 2
  hidden_size: 512
  attention_size: 512
  readout_size: 512
  dropout: 0.3

word_loss_weight: 0
sentence_loss_weight: 0

per_device_train_batch_size: 60
learning_rate: 0.001
max_steps: 60
save_strategy: "no"
output_dir: runs/speed_reference
