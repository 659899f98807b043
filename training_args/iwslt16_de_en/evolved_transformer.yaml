# The MLO paper, Table 1: "Evolved Transformer".
# Data: IWSLT 2016 German-English; ../parts/iwslt16_de_en.yaml says where to get it.
extends: [../parts/mlo_paper, ../parts/iwslt16_de_en, ../parts/transformer_training]
output_dir: runs/iwslt16_de_en/evolved_transformer

architecture: evolved_transformer  # The base model.
