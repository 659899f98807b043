# The MLO paper, Table 1: "Transformer".
# Data: IWSLT 2016 German-English; ../parts/iwslt16_de_en.yaml says where to get it.
extends: [../parts/mlo_paper, ../parts/iwslt16_de_en, ../parts/transformer_training]
output_dir: runs/iwslt16_de_en/transformer

architecture: transformer  # The base model.
