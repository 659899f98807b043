# The settings from which those of multi30k_de_en were chosen, scored on the validation set alone.
#   hf-mlo experiment multi30k_tuning
format_version: 1

recipe: multi30k_de_en
settings:
  test_file: data/multi30k/val
  save_total_limit: 1
  concept_loss_weight: 0
  scheduled_sampling: none
seeds: [1]

variants:
  150, temperature 1: {sentence_loss_weight: 150, gumbel_temperature: 1}
  150, temperature 1, greedy: {sentence_loss_weight: 150, gumbel_temperature: 1, sentence_objective: greedy}
  600, temperature 1: {gumbel_temperature: 1}
  600, temperature 0.5: {}
  600, temperature 0.25: {gumbel_temperature: 0.25}
  2000, temperature 0.5: {sentence_loss_weight: 2000}
  600, temperature 0.5, sampling: {scheduled_sampling: word}
  600, temperature 0.5, risk: {sentence_objective: risk}
  concept 1: {word_loss_weight: 0, sentence_loss_weight: 0, concept_loss_weight: 1}
  concept 0.1: {word_loss_weight: 0, sentence_loss_weight: 0, concept_loss_weight: 0.1}
  150, temperature 1, sampling, concept 1:
    sentence_loss_weight: 150
    gumbel_temperature: 1
    concept_loss_weight: 1
    scheduled_sampling: word
    teacher_forcing_probability: null
    sampling_period_steps: 30

output_dir: runs/multi30k_study  # It shares runs with multi30k.yaml.
