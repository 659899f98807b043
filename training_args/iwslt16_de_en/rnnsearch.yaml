# The MLO paper, Tables 1 and 3: "RNNsearch".
# Data: IWSLT 2016 German-English; ../parts/iwslt16_de_en.yaml says where to get it.
extends: [../parts/mlo_paper, ../parts/iwslt16_de_en]
output_dir: runs/iwslt16_de_en/rnnsearch

architecture: rnnsearch  # Its defaults are the paper's: two bidirectional GRU layers, 512 wide, dropout 0.5.
per_device_train_batch_size: 60

# The rows that build on this one add their terms and samplers after pretraining. This row goes through the same two
# stages with cross-entropy alone, so that it has trained as long. The paper gives neither epochs nor rates.
mle_pretrain_epochs: 20
learning_rate: 0.001
mlo_learning_rate: 0.0002
lr_scheduler_type: constant
