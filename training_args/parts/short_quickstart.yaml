# The quick start in fewer epochs, for the other architectures.
extends: ../quickstart.yaml

num_train_epochs: 5
mle_pretrain_epochs: 4
