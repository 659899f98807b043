# The MLO paper, Tables 1 and 3: "+ MLO".
# Data: IWSLT 2016 German-English; ../parts/iwslt16_de_en.yaml says where to get it.
extends: word_term
output_dir: runs/iwslt16_de_en/mlo

sentence_loss_weight: 150
