# Multi30k German-English (Elliott et al. 2016), from scratch, with MLO, concept equalization and sampling.
# The data is task 1 of github.com/multi30k/dataset: copy the files of data/task1/raw to data/multi30k, or name
# their paths with --train_file, --validation_file and --test_file.
format_version: 1
extends: small_gru

source_lang: de
target_lang: en
train_file: data/multi30k/train
validation_file: data/multi30k/val
test_file: data/multi30k/test_2016_flickr
max_target_length: 80

output_dir: runs/multi30k_de_en
