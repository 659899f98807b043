# The quick start with a small stacked LSTM. Data: the package's synthetic corpus, as in quickstart.yaml.
extends: parts/short_quickstart.yaml
output_dir: runs/quickstart_lstm

architecture: lstm  # With random embeddings. `--word_vectors corpus` gives it word2vec's, as in its paper.
config_overrides:
  embedding_size: 50
  hidden_size: 64
  num_layers: 2
