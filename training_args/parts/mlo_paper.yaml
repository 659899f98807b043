# What every row of the MLO paper's tables shares (its section 4.1). docs/papers.md lists the rows.
format_version: 1

moses_tokenize: true
casing: truecase
vocab_size: 50260  # 50,000 merges, 256 bytes and 4 special tokens.
max_train_length: 50
num_beams: 3

# Each row turns on the terms that it has. They follow the printed equations, not this package's defaults.
word_loss_weight: 0
sentence_loss_weight: 0
sentence_objective: paper
gumbel_noise: true
gumbel_temperature: 0.5
sampling_decay: 12

num_train_epochs: 30  # The paper gives no number.
