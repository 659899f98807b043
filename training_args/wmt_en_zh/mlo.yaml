# The MLO paper, Tables 2 and 4: "+ MLO".
# Data: WMT 2019 English-Chinese; ../parts/wmt_en_zh.yaml says where to get it.
extends: [../iwslt16_de_en/mlo, ../parts/wmt_en_zh]
output_dir: runs/wmt_en_zh/mlo
