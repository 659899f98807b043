# The MLO paper's other networks, at the size and the epochs of the small GRU. docs/results.md has the results.
#   hf-mlo experiment multi30k_architectures
# The GRU's settings were tuned, and these only as far as to make each network learn.
format_version: 1

recipe: multi30k_de_en
settings: {save_total_limit: 1}
seeds: [1]
control: false

variants:
  Transformer, everything:
    compare_with: Transformer
    <<: &transformer
      architecture: transformer
      config_overrides:
        d_model: 96
        encoder_layers: 3
        decoder_layers: 2
        encoder_attention_heads: 4
        decoder_attention_heads: 4
        encoder_ffn_dim: 384
        decoder_ffn_dim: 384
        init_std: 0.08
      # With layer norm after each block, it needs a lower rate and a longer warm-up than the GRU.
      learning_rate: 0.002
      warmup_steps: 0.08
      mlo_learning_rate: 0.0004
  Transformer:
    <<: *transformer
    cross_entropy_only: true
  DTMT:
    compare_with: Transformer
    cross_entropy_only: true
    architecture: dtmt
    config_overrides:
      embedding_size: 96
      hidden_size: 96
      transition_depth: 1
      attention_heads: 4
      dropout: 0.15
      candidate_dropout: 0.1
      tie_word_embeddings: true
      initializer_range: 0.2
    # With the default range and the GRU's rate, its validation BLEU is still 0 after two epochs.
    learning_rate: 0.003
    warmup_steps: 0.05
  Evolved Transformer:
    compare_with: Transformer
    cross_entropy_only: true
    architecture: evolved_transformer
    config_overrides: {hidden_size: 96, encoder_layers: 2, decoder_layers: 1, attention_heads: 4}
    learning_rate: 0.003
    warmup_steps: 0.08
