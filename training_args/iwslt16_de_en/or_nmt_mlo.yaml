# The MLO paper, Table 1: "+ OR-NMT + MLO".
# Data: IWSLT 2016 German-English; ../parts/iwslt16_de_en.yaml says where to get it.
extends: ss_nmt_mlo
output_dir: runs/iwslt16_de_en/or_nmt_mlo

scheduled_sampling: sentence
