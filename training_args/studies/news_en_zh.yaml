# Do the settings that won on Multi30k carry over to English-Chinese news? docs/results.md has the results.
#   hf-mlo experiment news_en_zh
# Data: from https://www.statmt.org. We had 9,499 pairs of News Commentary and 500 more for validation. The training
# files also hold the 10,135 pairs of WMT's test sets of 2020 to 2022, so never score these models on those.
format_version: 1

recipe: small_gru
settings:
  source_lang: en
  target_lang: zh
  train_file: data/news-en-zh/train.*
  validation_file: data/news-en-zh/dev
  test_file:
    - newstest2017=data/wmt-en-zh-test/newstest2017
    - newstest2018=data/wmt-en-zh-test/newstest2018
    - newstest2019=data/wmt-en-zh-test/newstest2019
  vocab_size: 4000
  max_train_length: 80
  per_device_train_batch_size: 32
  concept_loss_weight: 0  # The MLO paper, whose task this is, has none.
  save_total_limit: 1
seeds: [1]

variants:
  MLO expected: {scheduled_sampling: none}
