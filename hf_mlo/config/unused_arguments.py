"""Warns about flags of the train command that have no effect, and says why.

Each rule is a tuple of a condition, the space-separated flags that are unused if it is true, and the reason.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hf_mlo.config.defaults import ACTION_FLAGS
from hf_mlo.config.flags import ARGUMENT_GROUPS, convert_values
from hf_mlo.config.old_flags import RENAMED_FLAGS, convert_old_flags, get_old_flag_rules
from hf_mlo.config.recipes import read_recipe
from hf_mlo.config.settings import RunSettings
from hf_mlo.data.corpus_spec import SPLITS
from hf_mlo.data.unused_flags import build_reader_flag_rules
from hf_mlo.losses.registry import BUILT_IN_TERMS
from hf_mlo.training.arguments import MLO_ARGUMENT_DEFAULTS
from hf_mlo.utils.unused_flags import UnusedFlagRule, find_unused_flags, warn_about_unused_flags

_DEFAULTS = {field.name: field.default for group in ARGUMENT_GROUPS for field in fields(group) if field.init}
# The value that disables each feature. Disabling a feature that is unused anyway draws no warning.
_DISABLING_VALUES = (
    {"scheduled_sampling": "none", "score_before": False}
    | {term_class.get_weight_flag(): 0 for term_class in BUILT_IN_TERMS}
    | {name: False for name, default in _DEFAULTS.items() if default is False}
)
_SAMPLING_SCHEDULE_FLAGS = "sampling_decay loss_sensitive_sampling sampling_period_steps"
_SCORING_FLAGS = "metrics score_lowercase score_moses_tokenize score_tokenizer"
_TRAINING_ONLY_FLAGS = f"""
    {" ".join(MLO_ARGUMENT_DEFAULTS)}
    loss_terms architecture word_vectors add_missing_characters max_train_samples max_words
    max_length_ratio max_train_length drop_duplicates drop_overlap num_train_epochs max_steps learning_rate warmup_steps
    lr_scheduler_type lr_scheduler_kwargs optim weight_decay max_grad_norm label_smoothing_factor
    per_device_train_batch_size gradient_accumulation_steps eval_steps save_steps save_total_limit
    resume_from_checkpoint stop_after_pretraining add_missing_languages related_language trim_vocabulary score_before
    choose_length_penalty
"""


def warn_about_unused_arguments(settings: RunSettings, flags: dict[str, Any], recipe_name: str | None) -> None:
    """Warn about unused values in `flags` and in the user's recipe files.

    Bundled recipes draw no warning, nor does a recipe's value that is unused only because of `flags`.
    """
    flags = convert_values(flags, "the flags")
    is_scoring_only = not settings.training.do_train and not flags.keys().isdisjoint(ACTION_FLAGS)
    recipe_values, user_recipe_values = {}, {}
    if recipe_name and not is_scoring_only:  # Scoring a run with its recipe leaves most of the recipe unused.
        recipe_values = convert_values(read_recipe(recipe_name), recipe_name)
        user_recipe_values = convert_values(read_recipe(recipe_name, include_bundled=False), recipe_name)

    overridden_names = convert_old_flags(flags).keys()
    values_without_flags = {name: value for name, value in settings.values.items() if name not in overridden_names}
    unused_without_flags = _find_unused_arguments(values_without_flags | convert_old_flags(recipe_values))
    disabled_by_flags = _find_unused_arguments(settings.values).keys() - unused_without_flags.keys()
    explicit_values = {
        name: value
        for name, value in user_recipe_values.items()
        if RENAMED_FLAGS.get(name, name) not in disabled_by_flags
    }

    corpus_specs = [spec for split in SPLITS for spec in settings.data.get_corpus_specs(split)]
    warn_about_unused_values(
        explicit_values | flags,
        [settings.values],
        *get_old_flag_rules(flags),
        *get_old_flag_rules(user_recipe_values),
        *build_reader_flag_rules(settings.data, corpus_specs),
    )


def warn_about_unused_values(
    explicit_values: Mapping[str, Any],
    runs: Sequence[Mapping[str, Any]],
    *extra_rules: UnusedFlagRule,
    message_prefix: str = "",
) -> None:
    """Warn about those of `explicit_values` that are unused in all `runs`, each of which is a `RunSettings.values`."""
    unused_by_run = [_find_unused_arguments(values) for values in runs]
    rules = list(extra_rules)
    for name in explicit_values:
        current_name = RENAMED_FLAGS.get(name, name)
        if all(current_name in unused for unused in unused_by_run):
            rules.append((True, name, unused_by_run[0][current_name]))
    enabling_values = {name: value for name, value in explicit_values.items() if _DISABLING_VALUES.get(name) != value}
    warn_about_unused_flags(enabling_values, *rules, message_prefix=message_prefix)


def get_method_rules(values: Mapping[str, Any]) -> Iterator[UnusedFlagRule]:
    """Yield the rules for the options of the loss terms and of scheduled sampling.

    A study omits these unused flags from its run keys, so a change here renames the directories of existing studies.
    """
    run = SimpleNamespace(**{**MLO_ARGUMENT_DEFAULTS, **values})
    terms = [term_class(run) for term_class in BUILT_IN_TERMS]
    active_options = {name for term in terms for name in term.get_active_options()}
    for name in (name for term in terms for name in term.options if name not in active_options):
        terms_with_option = [term for term in terms if name in term.options]
        if any(term.weight for term in terms_with_option):
            yield True, name, f"--sentence_objective is {run.sentence_objective}"
        else:
            yield True, name, " and ".join(f"--{term.get_weight_flag()} is 0" for term in terms_with_option)
    reason = f"--scheduled_sampling is {run.scheduled_sampling}"
    yield run.scheduled_sampling != "sentence", "oracle_num_beams", reason
    yield run.scheduled_sampling == "none", f"{_SAMPLING_SCHEDULE_FLAGS} teacher_forcing_probability", reason
    reason = "--teacher_forcing_probability replaces the schedule"
    yield run.teacher_forcing_probability is not None, _SAMPLING_SCHEDULE_FLAGS, reason


def _find_unused_arguments(values: Mapping[str, Any]) -> dict[str, str]:
    """Return the reason for each flag that a run with `values` does not use."""
    run = SimpleNamespace(**{**_DEFAULTS, **values})
    rules = [
        *_get_action_rules(run),
        *_get_evaluation_rules(run),
        *_get_data_and_hub_rules(run),
        *get_method_rules(values),
        *_get_model_rules(run),
        *_get_trainer_rules(run),
    ]
    reasons = find_unused_flags(rules)
    if run.loss_terms:  # A user's term may read the distribution that the Gumbel flags control.
        return {name: reason for name, reason in reasons.items() if not name.startswith("gumbel")}
    return reasons


def _get_action_rules(run: SimpleNamespace) -> Iterator[UnusedFlagRule]:
    reason = "this run does not train. See --do_train"
    yield not run.do_train, _TRAINING_ONLY_FLAGS, reason
    yield not (run.do_train or run.validation_holdout or run.test_holdout), "train_file", reason
    # `drop_overlap` reads a validation or test set even if that set is not scored.
    drops_overlap = run.do_train and run.drop_overlap
    reason = "this run does not validate. See --do_eval"
    yield not run.do_eval, "max_eval_samples", reason
    yield not (run.do_eval or drops_overlap), "validation_file", reason
    reason = "this run does not test. See --do_predict"
    yield not run.do_predict, "max_predict_samples", reason
    yield not (run.do_predict or drops_overlap), "test_file", reason


def _get_evaluation_rules(run: SimpleNamespace) -> Iterator[UnusedFlagRule]:
    yield not (run.do_eval or run.do_predict), f"{_SCORING_FLAGS} per_device_eval_batch_size", "no set is scored"
    reason = "nothing is translated without --predict_with_generate"
    yield not run.predict_with_generate, _SCORING_FLAGS, reason
    yield "multi_bleu" not in (run.metrics or ()), "score_moses_tokenize", "--metrics lacks multi_bleu"
    validates = run.do_train and run.eval_strategy != "no"
    reason = "there is no validation during training. See --eval_strategy"
    yield not validates, "metric_for_best_model greater_is_better eval_delay early_stopping_patience", reason
    yield not validates and run.num_beams, "generation_num_beams", reason
    reason = "the run neither validates nor translates a test set"
    yield not (validates or (run.do_predict and run.predict_with_generate)), "score_before", reason
    yield not (run.do_eval and run.predict_with_generate), "choose_length_penalty", "no validation set is translated"
    yield run.length_penalty is not None, "choose_length_penalty", "--length_penalty sets it"
    num_beams = run.num_beams or run.generation_num_beams or (1 if run.architecture else None)
    yield num_beams == 1, "choose_length_penalty", "it ranks beams, and the search has only one. See --num_beams"


def _get_data_and_hub_rules(run: SimpleNamespace) -> Iterator[UnusedFlagRule]:
    has_holdout = run.validation_holdout or run.test_holdout
    yield not has_holdout, "holdout_seed", "there is no --validation_holdout or --test_holdout"
    has_evaluation_sets = has_holdout or run.validation_file or run.test_file or run.dataset_name
    yield not has_evaluation_sets, "drop_overlap", "there is no validation or test set"
    yield not run.dataset_name, "dataset_config_name", "there is no --dataset_name"
    push_flags = "hub_private_repo hub_strategy hub_revision hub_always_push"
    yield not run.push_to_hub, push_flags, "nothing is pushed without --push_to_hub"


def _get_model_rules(run: SimpleNamespace) -> Iterator[UnusedFlagRule]:
    loads_tokenizer = run.tokenizer_name or run.model_name_or_path or not run.do_train
    vocabulary_flags = "vocab_size source_vocab_size separate_vocabularies tokenizer_type"
    yield loads_tokenizer, vocabulary_flags, "the tokenizer is loaded, so no vocabulary is trained"
    editing_flags = "add_missing_characters add_missing_languages related_language trim_vocabulary"
    yield not loads_tokenizer, editing_flags, "the tokenizer is trained on the training set"
    yield not run.add_missing_languages, "related_language", "no tag is added without --add_missing_languages"
    yield run.architecture, "score_before", "a new model has nothing to score"
    yield not run.architecture, "word_vectors", "a saved model keeps its own embeddings"
    sources = filter(None, (run.model_name_or_path, run.tokenizer_name, run.config_name))
    yield all(Path(source).is_dir() for source in sources), "model_revision", "nothing is loaded from the Hub"
    yield not loads_tokenizer, "trust_remote_code", "no saved model or tokenizer is loaded"
    yield not run.use_fast_tokenizer, "use_fast_tokenizer", "Transformers 5 has one tokenizer class per model"
    yield not run.ignore_pad_token_for_loss, "ignore_pad_token_for_loss", "padding never counts in a loss"


def _get_trainer_rules(run: SimpleNamespace) -> Iterator[UnusedFlagRule]:
    yield run.max_steps > 0, "num_train_epochs", "--max_steps sets the duration. Pass --max_steps -1"
    reason = "--max_tokens_per_batch forms the batches"
    yield run.max_tokens_per_batch, "per_device_train_batch_size", reason
    yield run.max_tokens_per_batch and run.train_sampling_strategy == "random", "train_sampling_strategy", reason
    yield True, "sortish_sampler length_column_name", "--train_sampling_strategy group_by_length batches by token count"
    reason = "with no --mle_pretrain_epochs, --mlo_learning_rate is the rate from the start"
    yield run.mlo_learning_rate and not run.mle_pretrain_epochs, "learning_rate", reason
    schedule = run.lr_scheduler_type
    yield schedule in ("constant", "reduce_lr_on_plateau"), "warmup_steps", f"--lr_scheduler_type is {schedule}"
    yield run.optim in ("sgd", "adafactor", "adagrad"), "adam_beta1 adam_beta2 adam_epsilon", f"--optim is {run.optim}"
    strategies = {event: getattr(run, f"{event}_strategy") for event in ("eval", "save", "logging")}
    # The interval of validation or saving may default to the interval of another event.
    active_intervals = {
        getattr(run, f"{event}_steps") or run.logging_steps
        for event in ("eval", "save")
        if strategies[event] == "steps"
    }
    for event, strategy in strategies.items():
        is_unused = strategy != "steps" and getattr(run, f"{event}_steps") not in active_intervals
        yield is_unused, f"{event}_steps", f"--{event}_strategy is {getattr(strategy, 'value', strategy)}"
    yield run.save_strategy == "no", "save_total_limit", "--save_strategy is no"
