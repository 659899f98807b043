"""Derive a run's control, its pretraining stage and its key from its train flags.

A run's key names its directory. Any change to the results of these functions makes existing studies train again.
"""

import hashlib
import json
from collections.abc import Callable
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from hf_mlo.config.run_identity import CORPUS_FLAGS, FLAGS_WITHOUT_EFFECT_ON_WEIGHTS
from hf_mlo.config.unused_arguments import get_method_rules
from hf_mlo.config.user_terms import create_term
from hf_mlo.losses.base import BuiltInTerm, LossTerm
from hf_mlo.losses.registry import BUILT_IN_TERMS, check_term
from hf_mlo.training.arguments import MLO_ARGUMENT_DEFAULTS, MLOTrainingArguments
from hf_mlo.utils.unused_flags import find_unused_flags
from hf_mlo.utils.user_code import CodeReference, is_code_reference

type FlagValues = dict[str, Any]
"""The values of flags of the train command, by flag name."""

SCORE_FLAGS = ("target_lang", "score_lowercase", "score_moses_tokenize", "score_tokenizer")

_FLAGS_UNUSED_IN_PRETRAINING = ("early_stopping_patience", "num_beams", "choose_length_penalty")


def normalize_flags(values: FlagValues) -> FlagValues:
    """Drop the options of disabled methods, MLO arguments that are at their defaults, and user terms of weight 0."""
    redundant_names = set(find_unused_flags(get_method_rules(values)))
    redundant_names |= {name for name, default in MLO_ARGUMENT_DEFAULTS.items() if values.get(name) == default}
    values = _filter_user_terms(values, lambda _: True)
    return {name: value for name, value in values.items() if name not in redundant_names}


def get_control_flags(values: FlagValues) -> FlagValues:
    """Return the flags of a run's control: the same data, model, steps and learning rates, with only baseline terms."""
    return normalize_flags(_filter_terms(values, lambda term: term.baseline) | {"scheduled_sampling": "none"})


def pin_code_references(values: FlagValues) -> FlagValues:
    """Append the file's digest to each reference to user code, so that runs of different code get different keys."""
    return _map_code_references(values, lambda reference: str(reference.pin_digest()))


def is_same_training(first: FlagValues, second: FlagValues) -> bool:
    """Return True if `first` and `second` differ in no flag that affects the weights."""
    return not get_changed_flags(first, second)


def get_changed_flags(values: FlagValues, base: FlagValues) -> FlagValues:
    """Return the flags that affect the weights and differ from `base`, with their value in `values` or None."""
    values = MLO_ARGUMENT_DEFAULTS | _strip_code_directories(values)
    base = MLO_ARGUMENT_DEFAULTS | _strip_code_directories(base)
    ignored_names = FLAGS_WITHOUT_EFFECT_ON_WEIGHTS | (_get_log_only_flags(values) & _get_log_only_flags(base))
    names = (name for name in values | base if name not in ignored_names)
    changes: FlagValues = {name: values.get(name) for name in names if values.get(name) != base.get(name)}
    if "loss_terms" in changes:
        changes["loss_terms"] = _get_changed_terms(changes["loss_terms"] or {}, base.get("loss_terms") or {})
    return changes


def uses_second_stage(values: FlagValues) -> bool:
    """Return True if scheduled sampling or a loss term starts only after pretraining."""
    terms = [*_create_built_in_terms(values), *_create_user_terms(values).values()]
    uses_sampling = values.get("scheduled_sampling", "none") != "none"
    return uses_sampling or any(term.weight and term.second_stage_only for term in terms)


def is_pretraining_only(values: FlagValues) -> bool:
    """Return True if `mle_pretrain_epochs` covers the entire run."""
    epoch_count = values.get("num_train_epochs", MLOTrainingArguments.num_train_epochs)
    return values.get("max_steps", -1) <= 0 and values.get("mle_pretrain_epochs", 0) >= epoch_count


def get_pretraining_flags(values: FlagValues) -> FlagValues | None:
    """Return the flags of a run that stops where the second stage of `values` begins, or None if it has one stage."""
    if not values.get("mle_pretrain_epochs") or is_pretraining_only(values):
        return None
    flags = _filter_terms(values, lambda term: not term.second_stage_only)
    flags = normalize_flags(flags | {"scheduled_sampling": "none"})
    # Nothing is sampled during pretraining. Sampling is enabled to record the loss-sensitive schedule's initial loss.
    flags |= {"scheduled_sampling": "word", "stop_after_pretraining": True}
    if "mlo_learning_rate" in flags:
        # Setting this flag gives pretraining a separate schedule, but only the second stage uses its value.
        flags["mlo_learning_rate"] = flags.get("learning_rate", 1.0)
    return {name: value for name, value in flags.items() if name not in _FLAGS_UNUSED_IN_PRETRAINING}


def uses_pretraining_loss(values: FlagValues) -> bool:
    """Return True if the last `sampling_period_steps` of pretraining set the first teacher-forcing probability."""
    values = MLO_ARGUMENT_DEFAULTS | values
    uses_schedule = values["scheduled_sampling"] != "none" and values["teacher_forcing_probability"] is None
    return uses_schedule and bool(values["loss_sensitive_sampling"])


def compute_run_key(values: FlagValues, corpus_digest: str) -> str:
    """Return a key that is equal for runs that produce the same model from the same seed."""
    # `corpus_digest` replaces the corpus flags, so moving a corpus preserves the key and editing it changes the key.
    ignored_names = {*FLAGS_WITHOUT_EFFECT_ON_WEIGHTS, *CORPUS_FLAGS}
    if values.get("stop_after_pretraining"):
        ignored_names |= _get_log_only_flags(values)
        if not _is_pretraining_affected_by_run_length(values):
            ignored_names.add("num_train_epochs")
    key_values = {name: value for name, value in _strip_code_directories(values).items() if name not in ignored_names}
    if metric := _find_selection_metric(values):
        key_values["metrics"] = metric
    return compute_digest([corpus_digest, key_values])


def compute_digest(content: object) -> str:
    """Return a 10-character hash of the JSON-serializable `content`."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:10]


def _get_changed_terms(terms: FlagValues, base_terms: FlagValues) -> FlagValues:
    """Return the options of each user term that differs, or None for a term that only `base_terms` has.

    The result is shown in the report, so its keys have no digests.
    """
    return {
        CodeReference.parse(reference).unpin_digest().format_without_directory(): terms.get(reference)
        for reference in base_terms | terms
        if terms.get(reference) != base_terms.get(reference)
    }


def _create_built_in_terms(values: FlagValues) -> list[BuiltInTerm]:
    args = SimpleNamespace(**MLO_ARGUMENT_DEFAULTS | values)
    return [term_class(args) for term_class in BUILT_IN_TERMS]


def _create_user_terms(values: FlagValues) -> dict[str, LossTerm]:
    """Return the terms in `loss_terms`, by code reference."""
    return {
        reference: _create_user_term(str(CodeReference.parse(reference).pin_digest()), json.dumps(options))
        for reference, options in (values.get("loss_terms") or {}).items()
    }


@lru_cache(maxsize=32)  # Planning a study inspects each term many times.
def _create_user_term(reference: str, options_json: str) -> LossTerm:
    term = create_term(reference, json.loads(options_json))
    check_term(term)
    return term


def _filter_terms(values: FlagValues, predicate: Callable[[LossTerm], bool]) -> FlagValues:
    """Disable the built-in and user terms that do not satisfy `predicate`."""
    zero_weights = {term.get_weight_flag(): 0.0 for term in _create_built_in_terms(values) if not predicate(term)}
    return _filter_user_terms(values, predicate) | zero_weights


def _filter_user_terms(values: FlagValues, predicate: Callable[[LossTerm], bool]) -> FlagValues:
    """Remove the user terms that have weight 0 or do not satisfy `predicate`."""
    retained_terms = {
        reference: values["loss_terms"][reference]
        for reference, term in _create_user_terms(values).items()
        if term.weight and predicate(term)
    }
    result = {name: value for name, value in values.items() if name != "loss_terms"}
    if retained_terms:
        result["loss_terms"] = retained_terms
    return result


def _map_code_references(values: FlagValues, format_reference: Callable[[CodeReference], str]) -> FlagValues:
    """Return a copy of `values` with `format_reference` applied to each reference in `loss_terms` and `metrics`."""
    result = dict(values)
    if terms := values.get("loss_terms"):
        result["loss_terms"] = {
            format_reference(CodeReference.parse(reference)): options for reference, options in terms.items()
        }
    if metrics := values.get("metrics"):
        result["metrics"] = [
            format_reference(CodeReference.parse(metric)) if is_code_reference(metric) else metric for metric in metrics
        ]
    return result


def _strip_code_directories(values: FlagValues) -> FlagValues:
    """Identify user code by file name and digest, so that moving a file does not change a run's key."""
    return _map_code_references(values, lambda reference: reference.pin_digest().format_without_directory())


def _find_selection_metric(values: FlagValues) -> str | None:
    """Return the reference of `metric_for_best_model` if it is a user metric.

    It affects the weights through checkpoint selection, early stopping and the learning-rate schedule.
    """
    name = str(values.get("metric_for_best_model")).removeprefix("eval_")
    metrics = _strip_code_directories(values).get("metrics") or ()
    return next((metric for metric in metrics if f".py:{name}@" in metric), None)


def _is_pretraining_affected_by_run_length(values: FlagValues) -> bool:
    """Return True if both stages share one learning-rate schedule, or a step interval is a fraction of the run."""
    interval_names = {"eval_steps", "save_steps", "logging_steps"} - _get_log_only_flags(values)
    has_fractional_interval = any(0 < (values.get(name) or 0) < 1 for name in interval_names)
    return "mlo_learning_rate" not in values or has_fractional_interval


def _get_log_only_flags(values: FlagValues) -> set[str]:
    """Return the logging flags, or an empty set if they also determine the validation or save interval."""
    uses_step_intervals = "steps" in (values.get("eval_strategy"), values.get("save_strategy"))
    return set() if uses_step_intervals and not values.get("eval_steps") else {"logging_strategy", "logging_steps"}
