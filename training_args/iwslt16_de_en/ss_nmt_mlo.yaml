# The MLO paper, Table 1: "+ SS-NMT + MLO".
# Data: IWSLT 2016 German-English; ../parts/iwslt16_de_en.yaml says where to get it.
extends: mlo
output_dir: runs/iwslt16_de_en/ss_nmt_mlo

scheduled_sampling: word
loss_sensitive_sampling: true  # Eq. 18.
