# The MLO paper, Table 1: "+ SS-NMT".
# Data: IWSLT 2016 German-English; ../parts/iwslt16_de_en.yaml says where to get it.
extends: rnnsearch
output_dir: runs/iwslt16_de_en/ss_nmt

scheduled_sampling: word
loss_sensitive_sampling: false  # The baseline has the plain inverse sigmoid.
