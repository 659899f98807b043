# The MLO paper, Table 3: "+ Lword".
# Data: IWSLT 2016 German-English; ../parts/iwslt16_de_en.yaml says where to get it.
extends: rnnsearch
output_dir: runs/iwslt16_de_en/word_term

word_loss_weight: 0.8
