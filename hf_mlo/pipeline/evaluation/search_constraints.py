"""Removes the search settings of a starting model under which it could not generate the training targets."""

import copy
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from datasets import Dataset
from transformers import GenerationConfig, PreTrainedModel

from hf_mlo.config.settings import RunSettings
from hf_mlo.generation.generate import resolve_generation_config
from hf_mlo.generation.length_limit import clamp_length
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.tokenization.pair import TokenizerPair

logger = logging.getLogger(__name__)

_SAMPLE_SIZE = 2000
# A constraint that few targets violate may prevent more errors than it causes.
_MIN_VIOLATION_FRACTION = 0.01


class _EncodedPair(NamedTuple):
    source: list[int]
    target: list[int]


def _list_ngrams(ids: Sequence[int], order: int) -> list[tuple[int, ...]]:
    return [tuple(ids[start : start + order]) for start in range(len(ids) - order + 1)]


def _has_repeated_ngram(order: int, pair: _EncodedPair) -> bool:
    ngrams = _list_ngrams(pair.target, order)
    return len(set(ngrams)) < len(ngrams)


def _has_source_ngram(order: int, pair: _EncodedPair) -> bool:
    return not set(_list_ngrams(pair.source, order)).isdisjoint(_list_ngrams(pair.target, order))


def _has_bad_word(words: list[list[int]], pair: _EncodedPair) -> bool:
    ngrams = {ngram for order in set(map(len, words)) for ngram in _list_ngrams(pair.target[:-1], order)}
    return not ngrams.isdisjoint(map(tuple, words))


# By field of `GenerationConfig`: a predicate that is True if the field's value excludes the target of a pair.
_VIOLATION_TESTS: dict[str, Callable[[Any, _EncodedPair], bool]] = {
    "min_length": lambda length, pair: len(pair.target) < length,
    "min_new_tokens": lambda length, pair: len(pair.target) <= length,
    "no_repeat_ngram_size": _has_repeated_ngram,
    "encoder_no_repeat_ngram_size": _has_source_ngram,
    "bad_words_ids": _has_bad_word,
    "suppress_tokens": lambda ids, pair: not set(pair.target).isdisjoint(ids),
    "begin_suppress_tokens": lambda ids, pair: pair.target[0] in ids,
    "forced_bos_token_id": lambda token_id, pair: pair.target[0] != token_id,
}


def remove_search_constraints(
    settings: RunSettings, model: PreTrainedModel, tokenizers: TokenizerPair, train_pairs: Dataset
) -> None:
    """Give `model` a generation config without the settings that exclude the targets of `train_pairs`."""
    config = copy.deepcopy(model.generation_config)
    names = [name for name in _VIOLATION_TESTS if getattr(config, name, None)]
    if tokenizers.forced_bos_token_id is not None:  # The run sets this field for each target language.
        names = [name for name in names if name != "forced_bos_token_id"]
    sample = _sample_pairs(train_pairs, tokenizers.target.unk_token_id) if names else []
    for name in names if sample else ():
        fraction = sum(_VIOLATION_TESTS[name](getattr(config, name), pair) for pair in sample) / len(sample)
        if fraction >= _MIN_VIOLATION_FRACTION:
            logger.info(
                f"The starting model's `{name}` excludes {fraction:.0%} of the training targets, so it is dropped from "
                "the search and from the saved model."
            )
            setattr(config, name, None)
    if config.max_length or config.max_new_tokens:
        wrapper, (length_flag, run_limit) = wrap_model(model), settings.length_limit
        model_limit = resolve_generation_config(wrapper).max_length
        run_limit = clamp_length(run_limit, wrapper.max_positions)
        if model_limit < run_limit and model_limit <= train_pairs.data.column("target_length").to_numpy().max():
            logger.info(
                f"The starting model's `max_length` of {model_limit} tokens excludes the longest training targets, so "
                f"it is dropped. The saved model's is {run_limit} (`{length_flag}`)."
            )
            config.max_length, config.max_new_tokens = run_limit, None
    model.generation_config = config


def remove_same_constraints(config: GenerationConfig, run_config: GenerationConfig) -> None:
    """Unset in `config` the constraints that `run_config` lacks, so that two models are compared under one search."""
    for name in _VIOLATION_TESTS:
        if getattr(run_config, name, None) is None:
            setattr(config, name, None)


def _sample_pairs(pairs: Dataset, unknown_id: int | None) -> list[_EncodedPair]:
    """Return evenly spaced pairs. Targets with `<unk>` are omitted, since a model may suppress that token by design."""
    columns = pairs[:: max(1, len(pairs) // _SAMPLE_SIZE)]
    return [
        pair for pair in map(_EncodedPair, columns["input_ids"], columns["labels"]) if unknown_id not in pair.target
    ]
