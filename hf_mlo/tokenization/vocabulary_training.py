"""Training new tokenizers, with byte-level BPE or whole words, and truecasing models."""

__lazy_modules__ = ["transformers"]

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from datasets import Dataset
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from hf_mlo.data.cache import compute_hash
from hf_mlo.text.languages import get_primary_language
from hf_mlo.text.masks import mask_pairs
from hf_mlo.tokenization.arguments import TokenizerArguments
from hf_mlo.tokenization.files import TokenizerSettings
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.tokenization.preprocessing import Preprocessor, TruecaseModel, train_truecase_model

logger = logging.getLogger(__name__)

# In the order of their ids.
SPECIAL_TOKENS = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
# More pairs than this hardly change a vocabulary, and the trainer keeps every distinct word in memory.
MAX_TRAINING_PAIRS = 400_000

_SIDES = ("source", "target")
# Merges stay within a run of letters, a run of digits or one other character, each with the space before it. So
# "Hund" is the same token before any punctuation, and no merge can produce a special token.
_RAW_TEXT_UNITS = r" ?[\p{L}\p{M}]+| ?\p{N}+| ?\S|\s"
# Moses has already chosen the units, and it also splits at `<` and `>`.
_SPLIT_TEXT_UNITS = r" ?\S+|\s"


def train_tokenizer_pair(corpus: Dataset, args: TokenizerArguments, settings: TokenizerSettings) -> TokenizerPair:
    """Train a joint vocabulary or two separate ones on `corpus`, and the truecasing models if they are needed."""
    sample = sample_and_split_pairs(corpus, settings, args.preprocessing_num_workers)
    logger.info("Learning a %s vocabulary from %s pairs.", args.tokenizer_type, f"{len(sample):,}")
    truecase_models = train_truecase_models(sample, settings)

    def iter_preprocessed_batches(sides: tuple[str, ...]) -> Iterator[list[str]]:
        for side in sides:
            language = _get_languages(settings)[side]
            preprocessor = Preprocessor(settings.steps, language, truecase_models.get(get_primary_language(language)))
            prefix = (settings.source_prefix or "") if side == "source" else ""
            for batch in _iter_column_batches(sample, side):
                yield [prefix + preprocessor.apply_casing(text) for text in batch]

    def train_on_sides(vocab_size: int, *sides: str) -> PreTrainedTokenizerFast:
        return train_tokenizer(
            iter_preprocessed_batches(sides),
            kind=args.tokenizer_type,
            size=vocab_size,
            already_split=settings.steps.moses_tokenize,
            lowercase=settings.steps.casing == "lower",
        )

    if args.separate_vocabularies:
        source_tokenizer = train_on_sides(args.source_vocab_size or args.vocab_size, "source")
        target_tokenizer = train_on_sides(args.vocab_size, "target")
    else:
        source_tokenizer = target_tokenizer = train_on_sides(args.vocab_size, *_SIDES)
    return TokenizerPair(source_tokenizer, target_tokenizer, **vars(replace(settings, spellings=truecase_models)))


def sample_and_split_pairs(corpus: Dataset, settings: TokenizerSettings, worker_count: int | None) -> Dataset:
    """Return up to `MAX_TRAINING_PAIRS` evenly spaced pairs, masked and split into words as `settings` specify."""
    steps, languages = settings.steps, _get_languages(settings)
    stride = math.ceil(len(corpus) / MAX_TRAINING_PAIRS)
    sample = corpus.select_columns(list(_SIDES))
    if stride > 1:
        sample = sample.select(range(0, len(corpus), stride), keep_in_memory=True)
    uses_masks = settings.keep_placeholders
    if not (uses_masks or steps.moses_tokenize or steps.segment_chinese):
        return sample
    preprocessors = {side: Preprocessor(steps, language) for side, language in languages.items()}

    def split_batch(batch: dict[str, list[str]]) -> dict[str, list[str]]:
        columns = mask_pairs(batch["source"], batch["target"]) if uses_masks else (batch["source"], batch["target"])
        return {
            side: list(map(preprocessors[side].split_words, texts)) for side, texts in zip(_SIDES, columns, strict=True)
        }

    return sample.map(
        split_batch,
        batched=True,
        num_proc=worker_count if worker_count and worker_count > 1 else None,
        new_fingerprint=compute_hash(corpus._fingerprint, stride, steps, languages, uses_masks),
        desc="Splitting into words",
    )


def train_truecase_models(split_sample: Dataset, settings: TokenizerSettings) -> dict[str, TruecaseModel]:
    """Return a model for each language that is truecased, by its primary code."""
    sides_by_language: dict[str, list[str]] = {}  # Both sides may have the same language, as with pt_BR and pt_PT.
    for side, language in _get_languages(settings).items():
        if Preprocessor(settings.steps, language).truecases:
            sides_by_language.setdefault(get_primary_language(language), []).append(side)
    return {
        language: train_truecase_model(
            text for side in sides for batch in _iter_column_batches(split_sample, side) for text in batch
        )
        for language, sides in sides_by_language.items()
    }


def _get_languages(settings: TokenizerSettings) -> dict[str, str]:
    return {"source": str(settings.source_lang), "target": str(settings.target_lang)}


def _iter_column_batches(dataset: Dataset, column: str) -> Iterator[list[str]]:
    return (batch[column] for batch in dataset.select_columns(column).iter(batch_size=1000))


def train_tokenizer(
    batches: Iterable[list[str]], *, kind: str, size: int, already_split: bool, lowercase: bool
) -> PreTrainedTokenizerFast:
    """Train a tokenizer of at most `size` tokens that appends the end token. Training is deterministic."""
    special_tokens = list(SPECIAL_TOKENS.values())
    unit_pattern = Regex(_SPLIT_TEXT_UNITS if already_split else _RAW_TEXT_UNITS)
    trainer_options: dict[str, Any] = {"vocab_size": size, "special_tokens": special_tokens, "show_progress": False}
    # With a leading space, a sentence's first word gets the same tokens as elsewhere. The decoder strips the space.
    normalization = [normalizers.Prepend(" "), *([normalizers.Lowercase()] if lowercase else [])]
    trainer: trainers.Trainer
    unit_encoder: pre_tokenizers.PreTokenizer
    unit_decoder: decoders.Decoder
    if kind == "bpe":
        backend = Tokenizer(models.BPE())
        unit_encoder = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        unit_decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **trainer_options)
    else:
        backend = Tokenizer(models.WordLevel(unk_token=SPECIAL_TOKENS["unk_token"]))
        unit_encoder = pre_tokenizers.Metaspace(prepend_scheme="never", split=False)
        unit_decoder = decoders.Metaspace(prepend_scheme="never")
        trainer = trainers.WordLevelTrainer(**trainer_options)
    backend.normalizer = normalizers.Sequence(normalization)
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(unit_pattern, "isolated"), unit_encoder])
    backend.decoder = decoders.Sequence([unit_decoder, decoders.Fuse(), decoders.Strip(" ", 1, 0)])
    backend.train_from_iterator(batches, trainer)
    end_token = SPECIAL_TOKENS["eos_token"]
    backend.post_processor = processors.TemplateProcessing(
        single=f"$A {end_token}",
        pair=f"$A {end_token} $B {end_token}",
        special_tokens=[(end_token, backend.token_to_id(end_token))],
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, split_special_tokens=True, clean_up_tokenization_spaces=False, **SPECIAL_TOKENS
    )
