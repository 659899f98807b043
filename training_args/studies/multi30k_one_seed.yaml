# The other rows of the MLO paper's tables, on the small GRU of multi30k.yaml. docs/results.md has the results.
#   hf-mlo experiment multi30k_one_seed
format_version: 1

recipe: multi30k_de_en
settings:
  save_total_limit: 1
  concept_loss_weight: 0
  scheduled_sampling: none
  # A schedule in place of the recipe's constant. The plain one reaches one half in 30 periods, the whole second stage.
  teacher_forcing_probability: null
  sampling_period_steps: 30
seeds: [1]

variants:
  everything, 4 epochs of MLO:
    num_train_epochs: 12
    concept_loss_weight: 0.1
    scheduled_sampling: word
    teacher_forcing_probability: 0.8
    sampling_period_steps: null
  OR-NMT + MLO: {scheduled_sampling: sentence}
  OR-NMT: {word_loss_weight: 0, sentence_loss_weight: 0, scheduled_sampling: sentence, loss_sensitive_sampling: false}
  SS-NMT: &plain
    word_loss_weight: 0
    sentence_loss_weight: 0
    scheduled_sampling: word
    loss_sensitive_sampling: false
    logging_strategy: steps
    logging_steps: 30
  SS-NMT, loss-sensitive:
    <<: *plain
    loss_sensitive_sampling: true
    compare_with: SS-NMT
  SS-NMT + MLO: {scheduled_sampling: word}
  word term: {sentence_loss_weight: 0}
  sentence term: {word_loss_weight: 0}
  MLO expected, default weights: {sentence_loss_weight: 150, gumbel_temperature: 1}
  MLO greedy, default weights: {sentence_loss_weight: 150, gumbel_temperature: 1, sentence_objective: greedy}

output_dir: runs/multi30k_study  # It shares the pretraining and the control of multi30k.yaml.
