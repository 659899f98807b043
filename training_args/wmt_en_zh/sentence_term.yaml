# The MLO paper, Table 4: "+ Lsent".
# Data: WMT 2019 English-Chinese; ../parts/wmt_en_zh.yaml says where to get it.
extends: [../iwslt16_de_en/sentence_term, ../parts/wmt_en_zh]
output_dir: runs/wmt_en_zh/sentence_term
