# The MLO paper, Table 4: "+ Lword".
# Data: WMT 2019 English-Chinese; ../parts/wmt_en_zh.yaml says where to get it.
extends: [../iwslt16_de_en/word_term, ../parts/wmt_en_zh]
output_dir: runs/wmt_en_zh/word_term
