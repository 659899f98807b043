# WMT 2019 English-Chinese: the 1.05 million pairs of casia2015, from the CWMT corpus.
# https://www.statmt.org/wmt19/translation-task.html links to it, and to the development and test sets.
# Put the files in data/wmt-en-zh. A prefix such as newsdev2017-enzh stands for its -src.en.sgm and -ref.zh.sgm.
source_lang: en
target_lang: zh
train_file: data/wmt-en-zh/casia2015_en.txt,data/wmt-en-zh/casia2015_ch.txt
validation_file: data/wmt-en-zh/newsdev2017-enzh
test_file:
  - newstest2017=data/wmt-en-zh/newstest2017-enzh
  - newstest2018=data/wmt-en-zh/newstest2018-enzh
  - newstest2019=data/wmt-en-zh/newstest2019-enzh

segment_chinese: true
separate_vocabularies: true  # The two scripts have next to no tokens in common.

# The paper does not say how it split Chinese for scoring. BLEU here is sacreBLEU's, by characters.
metrics: [chrf]
score_moses_tokenize: false
