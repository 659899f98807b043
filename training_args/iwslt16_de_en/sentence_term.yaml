# The MLO paper, Table 3: "+ Lsent".
# Data: IWSLT 2016 German-English; ../parts/iwslt16_de_en.yaml says where to get it.
extends: rnnsearch
output_dir: runs/iwslt16_de_en/sentence_term

sentence_loss_weight: 150
