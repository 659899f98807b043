# The MLO paper, Table 1: "+ OR-NMT".
# Data: IWSLT 2016 German-English; ../parts/iwslt16_de_en.yaml says where to get it.
extends: ss_nmt
output_dir: runs/iwslt16_de_en/or_nmt

scheduled_sampling: sentence
