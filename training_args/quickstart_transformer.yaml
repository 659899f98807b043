# The quick start with a small Marian Transformer. Data: the package's synthetic corpus, as in quickstart.yaml.
extends: parts/short_quickstart.yaml
output_dir: runs/quickstart_transformer

architecture: transformer
config_overrides:
  d_model: 64
  encoder_layers: 2
  decoder_layers: 2
  encoder_attention_heads: 4
  decoder_attention_heads: 4
  encoder_ffn_dim: 128
  decoder_ffn_dim: 128
  dropout: 0.0
  init_std: 0.08

learning_rate: 0.003
mlo_learning_rate: 0.001
