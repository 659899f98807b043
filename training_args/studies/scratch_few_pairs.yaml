# Does subword dropout pay in a longer run? 30 epochs on 3,000 pairs of Multi30k, scored on the validation set alone.
#   hf-mlo experiment scratch_few_pairs
format_version: 1

recipe: scratch_fast
settings:
  source_lang: de
  target_lang: en
  train_file: data/multi30k/train
  max_train_samples: 3000
  validation_file: data/multi30k/val
  test_file: data/multi30k/val
  save_total_limit: 1
  vocab_size: 2000
  separate_vocabularies: false
  config_overrides: {dropout: 0.3}
  word_loss_weight: 0
  sentence_loss_weight: 0
  concept_loss_weight: 0
  scheduled_sampling: none
  num_train_epochs: 30
  mle_pretrain_epochs: 0
  max_tokens_per_batch: 1000
  eval_strategy: "no"
  choose_length_penalty: false
seeds: [1]
control: false

variants:
  plain: {}
  subword dropout: {subword_dropout: 0.05, compare_with: plain}
