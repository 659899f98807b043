# The concept equalization paper's comparison, on a smaller LSTM. docs/results.md has the results.
#   hf-mlo experiment europarl_en_fr
# Data: raw text, in train.en, train.fr and so on at the paths below, or where --train_file, --validation_file and
# --test_file say. It is sized for these:
# - Europarl v7 (Koehn 2005), in the XML edition of Laali and Kosseim (2017), github.com/mjlaali/Europarl-ConcoDisco.
#   Training: 200,000 pairs from 17 January 2000 to 13 November 2001, without the last quarter of 2000, duplicates, or
#   pairs that share a side with a validation or test pair. Validation: 2,000 pairs of October 2000.
# - Test: 5,000 lines of News Commentary v8, from https://www.statmt.org/wmt13/translation-task.html.
format_version: 1

recipe: europarl_en_fr/lstm
settings:
  train_file: data/europarl-en-fr/train
  validation_file: data/europarl-en-fr/dev
  test_file: data/news-en-fr/news-commentary-v8
  vocab_size: 10000
  config_overrides: {hidden_size: 128, num_layers: 2, readout_size: 64}
  # With 2 epochs in place of the paper's 50, the batches are smaller and the rate is higher.
  num_train_epochs: 2
  per_device_train_batch_size: 64
  learning_rate: 0.004
  lr_scheduler_type: cosine_with_min_lr
  lr_scheduler_kwargs: {min_lr_rate: 0.1}
  warmup_steps: 0.02
  metrics: [multi_bleu, nist]
  metric_for_best_model: bleu  # As in the published runs. The default is the first of `metrics`.
  save_total_limit: 1
seeds: [1]

variants:
  concept equalization: {concept_loss_weight: 1}
  concept equalization at 0.1: {concept_loss_weight: 0.1}
