# Adapt NLLB to your own text. Its weights are for non-commercial use (CC BY-NC 4.0).
# Data: yours. Put it in data/train.de and data/train.en, or give --train_file any corpus, such as a TMX file.
# For another pair, give --source_lang and --target_lang; where NLLB has several scripts for a language, name one,
# as in zho_Hans.
extends: finetune_opus_mt
output_dir: runs/finetune_nllb

model_name_or_path: facebook/nllb-200-distilled-600M
learning_rate: 0.00003
# The same tokens for each update, in parts that need less memory.
max_tokens_per_batch: 1024
gradient_accumulation_steps: 2
per_device_eval_batch_size: 16
