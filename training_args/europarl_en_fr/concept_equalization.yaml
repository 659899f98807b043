# The concept equalization paper, Table 3: "equalized NMT".
# Data: Europarl v7 and News Commentary; lstm.yaml says where to get them.
extends: lstm
output_dir: runs/europarl_en_fr/concept_equalization

concept_loss_weight: 1
