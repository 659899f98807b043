# Adapt any pretrained encoder-decoder model to your own text. docs/results.md says how these settings were chosen.
#   hf-mlo train finetune --model_name_or_path MODEL --source_lang en --target_lang fr --train_file memory.tmx
format_version: 1
output_dir: runs/finetune

validation_holdout: 0.05  # --validation_file takes its place.
drop_duplicates: true
max_source_length: 256
max_target_length: 256

sentence_loss_per_token: true
sentence_loss_weight: 3

max_tokens_per_batch: 1024
learning_rate: 0.0003  # In a short run, t5-small does better at 0.001.
warmup_steps: 0.05  # A fraction of the run.
label_smoothing_factor: 0.1
num_train_epochs: 5
early_stopping_patience: 2

generation_num_beams: 1  # Quick validation during training; the final scores use num_beams.
num_beams: 4
