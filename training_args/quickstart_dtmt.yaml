# The quick start with a small DTMT. Data: the package's synthetic corpus, as in quickstart.yaml.
extends: parts/short_quickstart.yaml
output_dir: runs/quickstart_dtmt

architecture: dtmt
config_overrides:
  embedding_size: 64
  hidden_size: 64
  transition_depth: 1
  attention_heads: 4
  dropout: 0.1
  candidate_dropout: 0.0
  initializer_range: 0.15
