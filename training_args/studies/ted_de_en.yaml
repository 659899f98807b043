# Do the settings that won on Multi30k carry over to the MLO paper's TED talks? docs/results.md has the results.
#   hf-mlo experiment ted_de_en
# Data: IWSLT German-English, from https://wit3.fbk.eu (CC BY-NC-ND), tokenized by Moses and in lower case. We had
# 61,307 pairs of the 2014 edition's training set.
format_version: 1

recipe: small_gru
settings:
  source_lang: de
  target_lang: en
  train_file: data/ted-de-en/train
  validation_file: data/ted-de-en/tst2013
  test_file:
    - tst2010=data/ted-de-en/tst2010
    - tst2011=data/ted-de-en/tst2011
    - tst2012=data/ted-de-en/tst2012
    - tst2014=data/ted-de-en/tst2014
  vocab_size: 4000
  max_train_length: 50
  metrics: [multi_bleu]
  metric_for_best_model: bleu  # As in the published runs. The default is the first of `metrics`.
  save_total_limit: 1
seeds: [1]

variants:
  everything: {}
  MLO expected: {concept_loss_weight: 0, scheduled_sampling: none}
