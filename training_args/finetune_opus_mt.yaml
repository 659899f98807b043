# Adapt an OPUS-MT model to your own text, with MLO at its defaults.
# Data: yours. Put it in data/train.de and data/train.en, or give --train_file any corpus, such as a TMX file.
# For another pair, also give --source_lang, --target_lang and --model_name_or_path Helsinki-NLP/opus-mt-SOURCE-TARGET.
format_version: 1
output_dir: runs/finetune_opus_mt

model_name_or_path: Helsinki-NLP/opus-mt-de-en
source_lang: de
target_lang: en
train_file: data/train
validation_holdout: 0.05  # --validation_file takes its place.
drop_duplicates: true
max_source_length: 256
max_target_length: 256

max_tokens_per_batch: 2048
learning_rate: 0.00005
lr_scheduler_type: linear
warmup_steps: 0.05  # A share of the run.
label_smoothing_factor: 0.1
num_train_epochs: 5
early_stopping_patience: 2

generation_num_beams: 1  # Quick validation during training; the final scores use num_beams.
num_beams: 4
