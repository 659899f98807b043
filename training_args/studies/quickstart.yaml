# A first study that needs no download: do the methods beat cross-entropy on the quick start's synthetic corpus?
#   hf-mlo experiment quickstart
# It shows the tool. Its scores say nothing about real text.
format_version: 1

recipe: quickstart
settings:  # For all variants: fewer epochs than the quick start's.
  num_train_epochs: 3
  mle_pretrain_epochs: 2
seeds: [1, 2, 3]

# The control is added: the same settings with the three weights at 0 and no sampling.
variants:
  MLO:  # It starts from the same pretraining checkpoint as the control.
    concept_loss_weight: 0
    scheduled_sampling: none
  everything: {}  # The recipe as it is. Concept equalization gives it a pretraining stage of its own.

output_dir: runs/quickstart_study
