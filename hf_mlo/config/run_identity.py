"""Which flags affect the weights that a run ends with: the one definition of "the same run".

`RunRecord` stores the groups below and compares them before a run resumes. A study hashes every flag that is not in
`FLAGS_WITHOUT_EFFECT_ON_WEIGHTS` or `CORPUS_FLAGS` into the names of its directories. Both are stored, so moving an
existing flag from one group to another invalidates saved runs. A new field of `MLOTrainingArguments` needs no entry.
"""

from dataclasses import fields

from hf_mlo.data.arguments import DataArguments
from hf_mlo.training.arguments import MLO_ARGUMENT_DEFAULTS

# The format version of a new run. A run keeps the defaults of the version under which it started.
RUN_FORMAT_VERSION = 3

SECRET_FLAGS = ("hub_token", "token")

FLAGS_WITHOUT_EFFECT_ON_WEIGHTS = frozenset(
    (
        *SECRET_FLAGS,
        *("cache_dir", "overwrite_cache", "preprocessing_num_workers", "dataloader_num_workers", "save_total_limit"),
        *("report_to", "run_name", "disable_tqdm", "log_level", "metrics", "test_file", "max_predict_samples"),
        *("score_before", "study_format"),
    )
)

# The digests of the texts represent these flags, so a corpus may be moved but cannot change unnoticed.
CORPUS_FLAGS = frozenset(field.name for field in fields(DataArguments)) - {
    "source_lang",
    "target_lang",
    "keep_placeholders",
}

# These change the encoded training pairs, so no checkpoint resumes with other values.
SEQUENCE_LENGTH_FLAGS = ("max_source_length", "max_target_length", "max_train_length")

# These may change between two commands, to train a run for longer.
DURATION_FLAGS = ("num_train_epochs", "max_steps", "early_stopping_patience")

# These may change only at a checkpoint that `--resume_from_checkpoint` names.
MLO_OPTIMIZATION_DEFAULTS = {name: value for name, value in MLO_ARGUMENT_DEFAULTS.items() if name not in DURATION_FLAGS}
OPTIMIZATION_FLAGS = (
    *("per_device_train_batch_size", "gradient_accumulation_steps", "world_size", "train_sampling_strategy"),
    *("dataloader_drop_last", "learning_rate", "lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps", "optim"),
    *("optim_args", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm"),
    *("label_smoothing_factor", "neftune_noise_alpha", "bf16", "fp16", "seed", "data_seed", "metric_for_best_model"),
    *MLO_OPTIMIZATION_DEFAULTS,
)

# These determine the best checkpoint: how `metric_for_best_model` selects it, and how that metric is computed.
SELECTION_FLAGS = ("greater_is_better", "load_best_model_at_end")
VALIDATION_SEARCH_FLAGS = ("generation_num_beams", "generation_max_length")
VALIDATION_SCORING_FLAGS = (
    "length_penalty",
    "val_max_target_length",
    "score_lowercase",
    "score_moses_tokenize",
    "score_tokenizer",
)
