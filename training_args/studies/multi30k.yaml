# What each method adds to a small GRU on Multi30k German-English. docs/results.md has the results.
#   hf-mlo experiment multi30k
# The recipe says where to get the data.
format_version: 1

recipe: multi30k_de_en
settings: {save_total_limit: 1}
seeds: [1, 2, 3]

variants:
  everything: {compare_with: same time}
  MLO expected:
    concept_loss_weight: 0
    scheduled_sampling: none
    compare_with: same time
  MLO as printed:
    concept_loss_weight: 0
    scheduled_sampling: none
    sentence_objective: paper
    sentence_loss_weight: 150
    gumbel_noise: true
    gumbel_temperature: 0.5
  concept equalization: {word_loss_weight: 0, sentence_loss_weight: 0, scheduled_sampling: none}
  same time: {cross_entropy_only: true, num_train_epochs: 11}

output_dir: runs/multi30k_study
