# The concept equalization paper, Table 3: "NMT", the baseline. docs/papers.md has its scores.
# Data: Europarl v7 and News Commentary, from https://www.statmt.org/wmt14/translation-task.html. Unpack
# training-parallel-europarl-v7.tgz and training-parallel-nc-v9.tgz in data/wmt14.
format_version: 1
output_dir: runs/europarl_en_fr/lstm

source_lang: en
target_lang: fr
train_file: data/wmt14/training/europarl-v7.fr-en
validation_holdout: 2000  # The paper has no validation set.
test_file: data/wmt14/training/news-commentary-v9.fr-en
max_predict_samples: 10000

moses_tokenize: true
casing: lower
max_train_length: 40
tokenizer_type: word
separate_vocabularies: true
vocab_size: 44000  # Not given; this many words make the 11M output weights of Table 2.

architecture: lstm  # Its defaults are the paper's Table 2.
word_vectors: corpus
freeze_word_vectors: true

word_loss_weight: 0
sentence_loss_weight: 0
per_device_train_batch_size: 128
num_train_epochs: 50
# The paper names no optimizer, rate or beam width.
learning_rate: 0.001
lr_scheduler_type: constant
num_beams: 1

metrics: [multi_bleu, nist, token_accuracy]
score_moses_tokenize: true
