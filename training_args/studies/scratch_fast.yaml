# The recipe against its control on Multi30k German-English. docs/results.md has the results.
#   hf-mlo experiment scratch_fast
# multi30k_de_en says where to get the data.
format_version: 1

recipe: scratch_fast
settings:
  source_lang: de
  target_lang: en
  train_file: data/multi30k/train
  validation_file: data/multi30k/val
  test_file: data/multi30k/test_2016_flickr
  save_total_limit: 1
seeds: [1, 2, 3]

variants:
  scratch_fast: {}
