# The quick start with a small Evolved Transformer. Data: the package's synthetic corpus, as in quickstart.yaml.
extends: parts/short_quickstart.yaml
output_dir: runs/quickstart_evolved_transformer

architecture: evolved_transformer
config_overrides:
  hidden_size: 64
  encoder_layers: 1
  decoder_layers: 1
  attention_heads: 4
  dropout: 0.0
  attention_dropout: 0.0

learning_rate: 0.003
mlo_learning_rate: 0.001
