# The MLO paper, Table 1: "DTMT".
# Data: IWSLT 2016 German-English; ../parts/iwslt16_de_en.yaml says where to get it.
extends: [../parts/mlo_paper, ../parts/iwslt16_de_en]
output_dir: runs/iwslt16_de_en/dtmt

architecture: dtmt
per_device_train_batch_size: 60

# Smoothing and clipping are those of DTMT's authors. The MLO paper gives no settings for this baseline.
label_smoothing_factor: 0.1
max_grad_norm: 5
learning_rate: 0.001
lr_scheduler_type: inverse_sqrt
warmup_steps: 4000
