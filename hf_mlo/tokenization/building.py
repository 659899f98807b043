"""Building the tokenizers of a training run: loading and editing the model's, or training new ones."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datasets import Dataset

from hf_mlo.data.cache import compute_hash, get_cache_root, load_or_build
from hf_mlo.errors import UsageError
from hf_mlo.text.languages import get_primary_language
from hf_mlo.tokenization.arguments import TokenizerArguments
from hf_mlo.tokenization.editing.id_mapping import IdMapping
from hf_mlo.tokenization.editing.missing_characters import add_missing_characters
from hf_mlo.tokenization.editing.missing_languages import add_languages, find_missing_languages
from hf_mlo.tokenization.editing.trimming import trim_vocabulary
from hf_mlo.tokenization.files import (
    SETTINGS_FILE,
    TokenizerSettings,
    load_tokenizers,
    read_config,
    serialize_settings,
)
from hf_mlo.tokenization.language_tags import TaskPrefixes, get_tag_ids, get_task_prefixes, is_t5
from hf_mlo.tokenization.pair import TokenizerPair, serialize_tokenizer
from hf_mlo.tokenization.preprocessing import PreprocessingSteps
from hf_mlo.tokenization.vocabulary_training import sample_and_split_pairs, train_tokenizer_pair, train_truecase_models
from hf_mlo.utils.atomic_write import write_atomically
from hf_mlo.utils.disk_full import convert_disk_full_errors
from hf_mlo.utils.unused_flags import warn_about_unused_flags

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

# Increment this when the same corpus and flags produce different tokenizers.
_CACHE_VERSION = 1


def build_tokenizers(
    args: TokenizerArguments,
    *,
    source_lang: str,
    target_lang: str,
    model_name_or_path: str | None,
    train: Dataset | None,
    cache_dir: str | None = None,
    keep_placeholders: bool = False,
    whole_words: bool = True,
    validation: Dataset | None = None,
    other_pairs: Sequence[tuple[str, str]] = (),
    **hub_kwargs: Any,
) -> TokenizerPair:
    """Load the tokenizers of `args.tokenizer_name` or of the model. If neither is given, train them on `train`.

    Args:
        keep_placeholders: Ignored without `train`, in which case the model keeps its saved value.
        whole_words: See `PreprocessingSteps`. It applies only if Moses tokenization is newly enabled.
        validation: A trimmed vocabulary also covers this corpus.
        other_pairs: Further language pairs whose tags `args.add_missing_languages` adds.
    """
    steps = PreprocessingSteps(
        args.moses_tokenize, args.casing, args.segment_chinese, whole_words and args.moses_tokenize
    )
    if steps.segment_chinese and "zh" not in (get_primary_language(source_lang), get_primary_language(target_lang)):
        raise UsageError(f"`segment_chinese` is set, but neither {source_lang} nor {target_lang} is Chinese. Omit it.")
    name = args.tokenizer_name or model_name_or_path
    if name is None:
        settings = TokenizerSettings(source_lang, target_lang, args.source_prefix, args.forced_bos_token)
        return _train_cached(
            args, replace(settings, steps=steps, keep_placeholders=keep_placeholders), train, cache_dir
        )

    loader = _PretrainedLoader(name, args, cache_dir, hub_kwargs)
    language_pairs = [(source_lang, target_lang), *other_pairs]
    # A model that is only scored must already translate in this direction, as in the translate command.
    is_only_scored = train is None and name == model_name_or_path
    prefixes = get_task_prefixes(read_config(name, cache_dir=cache_dir, **hub_kwargs)) if is_only_scored else None
    tokenizers = loader.load_pair(
        language_pairs, prefixes, add_missing=args.add_missing_languages and train is not None
    )
    if args.source_prefix is None:
        _warn_of_missing_prefix(tokenizers)
    if steps not in (PreprocessingSteps(), tokenizers.steps):
        tokenizers = _add_preprocessing(tokenizers, steps, name, train, args)
    if train is None:
        return tokenizers
    tokenizers.settings = replace(tokenizers.settings, keep_placeholders=keep_placeholders)
    return loader.edit_vocabulary(tokenizers, train, validation)


def _train_cached(
    args: TokenizerArguments, settings: TokenizerSettings, train: Dataset | None, cache_dir: str | None
) -> TokenizerPair:
    corpus = _require_corpus(train, "Training a tokenizer", "or an existing tokenizer with `--tokenizer_name`")
    vocabulary_options = args.tokenizer_type, args.vocab_size, args.separate_vocabularies, args.source_vocab_size
    key = (corpus._fingerprint, serialize_settings(settings), vocabulary_options)
    return _load_or_create(
        cache_dir, key, lambda path: train_tokenizer_pair(corpus, args, settings).save_pretrained(path)
    )


class _PretrainedLoader:
    """Loads a pretrained tokenizer and edits its vocabulary, recording what `IdMapping` needs to know."""

    _original_tokenizer: PreTrainedTokenizerBase

    def __init__(self, name: str, args: TokenizerArguments, cache_dir: str | None, hub_kwargs: dict[str, Any]) -> None:
        self._name = name
        self._args = args
        self._hub_kwargs = {"cache_dir": cache_dir, **hub_kwargs}
        self._load_or_create = partial(
            _load_or_create, cache_dir, trust_remote_code=hub_kwargs.get("trust_remote_code")
        )
        self._new_languages: dict[str, str | None] = {}

    def load_pair(
        self, language_pairs: Sequence[tuple[str, str]], prefixes: TaskPrefixes | None, *, add_missing: bool
    ) -> TokenizerPair:
        """Load the tokenizers for the first of `language_pairs`. With `add_missing`, add tags for all of them.

        `prefixes` is as in `TokenizerPair.from_pretrained`.
        """
        source_lang, target_lang = language_pairs[0]
        overrides: dict[str, Any] = {
            "source_lang": source_lang,
            "target_lang": target_lang,
            "source_prefix": self._args.source_prefix,
            "forced_bos_token": self._args.forced_bos_token,
        }
        if add_missing:
            tokenizer, _, saved = load_tokenizers(self._name, **self._hub_kwargs)
            self._new_languages = find_missing_languages(tokenizer, language_pairs, self._args.related_language or ())
            _report_new_languages(self._args, tokenizer, self._new_languages)
            if self._new_languages:
                self._original_tokenizer = tokenizer
                codes = list(self._new_languages)
                key = (serialize_tokenizer(tokenizer), serialize_settings(saved), codes, "languages")
                return self._load_or_create(key, partial(add_languages, tokenizer, saved, codes), **overrides)
        tokenizers = TokenizerPair.from_pretrained(self._name, prefixes=prefixes, **{**overrides, **self._hub_kwargs})
        self._original_tokenizer = tokenizers.source
        return tokenizers

    def edit_vocabulary(self, tokenizers: TokenizerPair, train: Dataset, validation: Dataset | None) -> TokenizerPair:
        """Add characters and trim the vocabulary as the flags specify, and set `id_mapping` if anything was edited."""
        key: tuple[object, ...]
        direction_prefixes = tokenizers.settings.direction_prefixes  # They are not part of the cache keys.
        if self._args.add_missing_characters:
            previous_size = len(tokenizers.source)
            key = (train._fingerprint, tokenizers.fingerprint, "new characters")
            tokenizers = self._load_or_create(key, partial(add_missing_characters, tokenizers, train))
            added_count = len(tokenizers.source) - previous_size
            logger.info("Added %d characters of the training set to the tokenizer.", added_count)
        if self._args.trim_vocabulary:
            # The test sets are excluded: a vocabulary chosen from their references would inflate their scores.
            corpora = [corpus for corpus in (train, validation) if corpus is not None]
            prefixes = list(get_task_prefixes(read_config(self._name, **self._hub_kwargs)).values())
            key = ([corpus._fingerprint for corpus in corpora], prefixes, tokenizers.fingerprint, "trimmed")
            tokenizers = self._load_or_create(key, partial(trim_vocabulary, tokenizers, corpora, prefixes))
        tokenizers.settings = replace(tokenizers.settings, direction_prefixes=direction_prefixes)
        if tokenizers.source is not self._original_tokenizer:
            tokenizers.id_mapping = IdMapping.from_tokenizers(
                self._original_tokenizer, tokenizers.source, self._new_languages, self._args.trim_vocabulary
            )
        return tokenizers


def _report_new_languages(
    args: TokenizerArguments, tokenizer: PreTrainedTokenizerBase, new_languages: dict[str, str | None]
) -> None:
    for code, related_code in new_languages.items():
        logger.info(f"New language: {code}. Its tag starts from {related_code or 'the mean of the others'}.")
    has_tags = bool(get_tag_ids(tokenizer))
    reason = "the model lacks no tag for these languages" if has_tags else "the model has no language tags"
    warn_about_unused_flags(vars(args), (not new_languages, "add_missing_languages related_language", reason))


def _require_corpus(train: Dataset | None, purpose: str, alternative: str) -> Dataset:
    if train is None or len(train) == 0:
        raise UsageError(f"{purpose} needs training pairs. Give `--train_file`, {alternative}.")
    return train


def _load_or_create(
    cache_dir: str | None, key: object, save: Callable[[Path], None], **load_options: Any
) -> TokenizerPair:
    """Load the tokenizers cached under `key`, first calling `save` with a directory if there are none.

    One process saves them and every process loads them, so all ranks and resumed runs have identical tokenizers.
    """
    directory = (
        get_cache_root(cache_dir) / "hf_mlo_tokenizers" / compute_hash(_CACHE_VERSION, version("tokenizers"), key)
    )

    def load_entry() -> TokenizerPair:
        if not (directory / SETTINGS_FILE).exists():
            raise UsageError(f"{directory} lacks {SETTINGS_FILE}. Choose another --cache_dir.")
        return TokenizerPair.from_pretrained(directory, **load_options)

    def store_entry() -> None:
        shutil.rmtree(directory, ignore_errors=True)
        with (
            convert_disk_full_errors(directory.parent, "Choose another --cache_dir."),
            write_atomically(directory) as temporary_directory,
        ):
            save(temporary_directory)

    return load_or_build(directory, load_entry, store_entry)


def _add_preprocessing(
    tokenizers: TokenizerPair, steps: PreprocessingSteps, name: str, train: Dataset | None, args: TokenizerArguments
) -> TokenizerPair:
    """Add `steps` to pretrained tokenizers, which must have no preprocessing yet."""
    if tokenizers.steps != PreprocessingSteps():
        saved_flags = [f"{flag}={value}" for flag, value in asdict(tokenizers.steps).items() if hasattr(args, flag)]
        raise UsageError(
            f"{name} was trained with other preprocessing than the flags request: {', '.join(saved_flags)}. "
            "Omit these flags to use the model's saved preprocessing."
        )
    settings = replace(tokenizers.settings, steps=steps, spellings={})
    if steps.casing == "truecase":
        corpus = _require_corpus(train, "Training a truecaser", "or omit `--casing`")
        sample = sample_and_split_pairs(
            corpus, replace(settings, keep_placeholders=False), args.preprocessing_num_workers
        )
        settings = replace(settings, spellings=train_truecase_models(sample, settings))
    return TokenizerPair(tokenizers.source, tokenizers.target, **vars(settings))


def _warn_of_missing_prefix(tokenizers: TokenizerPair) -> None:
    if not tokenizers.source_prefix and is_t5(tokenizers.source):
        logger.warning(
            "This is a T5 model and there is no `source_prefix`, which selects T5's task. Give one such as "
            "`--source_prefix 'translate English to German: '`, or `--source_prefix ''` to use none."
        )
