# The recipe against scratch_fast on Multi30k German-English. docs/results.md has the results.
#   hf-mlo experiment scratch_best
# multi30k_de_en says where to get the data.
format_version: 1

recipe: scratch_best
settings:
  source_lang: de
  target_lang: en
  train_file: data/multi30k/train
  validation_file: data/multi30k/val
  test_file: data/multi30k/test_2016_flickr
  save_total_limit: 1
seeds: [1]
control: false

variants:
  scratch_best: {compare_with: scratch_fast}
  scratch_fast: {recipe: scratch_fast}
