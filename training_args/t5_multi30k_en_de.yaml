# A few CPU minutes of MLO on t5-small, with Multi30k English-German. The data is as for multi30k_de_en.
format_version: 1

model_name_or_path: google-t5/t5-small
source_prefix: "translate English to German: "

source_lang: en
target_lang: de
train_file: data/multi30k/train
validation_file: data/multi30k/val
test_file: data/multi30k/test_2016_flickr

max_steps: 150
per_device_train_batch_size: 16
learning_rate: 0.0003
eval_strategy: "no"
logging_steps: 50
output_dir: runs/t5_multi30k_en_de
