# Adapts t5-small to software interface strings: the French catalogues of JupyterLab.
# The data comes with `pip install jupyterlab-language-pack-fr-FR`. The study finetune_strings builds on it.
format_version: 1

model_name_or_path: google-t5/t5-small
source_prefix: "translate English to French: "
add_missing_characters: true  # t5-small has no braces, and lacks some French letters.

source_lang: en
target_lang: fr
train_file: package:jupyterlab-language-pack-fr-FR
validation_holdout: 300
test_holdout: 400
max_target_length: 96

num_train_epochs: 1
per_device_train_batch_size: 16
learning_rate: 0.0005
eval_strategy: "no"
logging_steps: 50
output_dir: runs/t5_jupyterlab_fr
