# IWSLT 2016 German-English: 196,884 pairs from TED talks (CC BY-NC-ND).
# Get the 2016 edition's de-en archive from https://wit3.fbk.eu and unpack it in data/iwslt16.
source_lang: de
target_lang: en
train_file: data/iwslt16/de-en/train.tags.de-en
validation_file: data/iwslt16/de-en/IWSLT16.TED.tst2013.de-en.{lang}.xml
test_file:
  - tst2010=data/iwslt16/de-en/IWSLT16.TED.tst2010.de-en.{lang}.xml
  - tst2011=data/iwslt16/de-en/IWSLT16.TED.tst2011.de-en.{lang}.xml
  - tst2012=data/iwslt16/de-en/IWSLT16.TED.tst2012.de-en.{lang}.xml
  - tst2014=data/iwslt16/de-en/IWSLT16.TED.tst2014.de-en.{lang}.xml

# The paper's figures are multi-bleu.perl's, on tokenized text.
metrics: [multi_bleu, chrf]
score_moses_tokenize: true
