# MLO against cross-entropy in a very short fine-tuning of t5-small. docs/results.md has the results.
#   hf-mlo experiment finetune_strings
format_version: 1

recipe: t5_jupyterlab_fr
settings:
  max_steps: 80
  max_tokens_per_batch: 256
  learning_rate: 0.001
  warmup_steps: 0.05
  label_smoothing_factor: 0.1
  word_loss_weight: 0
  sentence_loss_weight: 0
  val_max_target_length: 96
  max_predict_samples: 400
  do_eval: false
  save_strategy: "no"
seeds: 3

variants:
  control: {}
  MLO: {word_loss_weight: 0.8, sentence_loss_weight: 3, sentence_loss_per_token: true}
