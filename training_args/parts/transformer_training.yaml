# How Transformers are usually trained. The MLO paper gives no settings for its Transformer baselines.
max_tokens_per_batch: 4096
learning_rate: 0.0007
lr_scheduler_type: inverse_sqrt
warmup_steps: 4000
adam_beta2: 0.98
label_smoothing_factor: 0.1
