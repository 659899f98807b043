"""Converting raw text to token ids and back, with all the preprocessing that a model was trained with."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from hf_mlo.errors import UsageError
from hf_mlo.text.languages import get_primary_language
from hf_mlo.text.masks import MaskedSource, mask_pairs
from hf_mlo.text.spans import join_fragments
from hf_mlo.tokenization.editing.id_mapping import IdMapping
from hf_mlo.tokenization.files import TokenizerSettings, load_tokenizers, save_tokenizers, serialize_settings
from hf_mlo.tokenization.language_tags import (
    TaskPrefixes,
    get_language_tags,
    get_prefix_tags,
    is_task_prefix,
    parse_leading_tag,
    parse_prefix_languages,
    resolve_prefix,
    set_languages,
)
from hf_mlo.tokenization.overrides import apply_overrides
from hf_mlo.tokenization.preprocessing import Preprocessor

if TYPE_CHECKING:
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerBase

type TextKeyword = Literal["text", "text_target"]
"""The keyword by which a tokenizer takes source or target text."""

# All characters at which `str.splitlines` splits.
_LINE_BREAKS = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")


class Frame(NamedTuple):
    """The ids that a tokenizer puts around every sentence: the end token, and any start token or language tag.

    `TokenizerPair.fingerprint` hashes the `repr`, so the names of the class and its fields must not change.
    """

    before: list[int]
    after: list[int]


class TokenizerPair:
    """A model's tokenizers, language tags, source prefix and preprocessing, which are saved and loaded together.

    Attributes:
        settings: Saved with the tokenizers. The constructor takes its fields as keywords.
        source: The tokenizer of the source language.
        target: The same object as `source`, unless the vocabularies are separate.
        forced_bos_token_id: The token that must start every translation, or None.
        decoder_start_token_id: None, unless the tokenizer's tagging scheme requires one, as mBART's does.
        source_vocab_size, target_vocab_size: The number of embeddings that a model needs for each side.
        id_mapping: How the vocabulary differs from the pretrained model's, if this run has edited it.
        saved_target_lang: The target language that the loaded files name, before `from_pretrained`'s overrides.
    """

    id_mapping: IdMapping | None = None
    saved_target_lang: str | None = None

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        target_tokenizer: PreTrainedTokenizerBase | None = None,
        **settings: Any,
    ) -> None:
        requested = TokenizerSettings(**settings)
        self.source = tokenizer
        self.target = tokenizer if target_tokenizer is None else target_tokenizer
        self.source_lang = requested.source_lang or _get_tokenizer_language(tokenizer, "src_lang", "source_lang")
        self.target_lang = requested.target_lang or _get_tokenizer_language(tokenizer, "tgt_lang", "target_lang")
        self.source_prefix = resolve_prefix(tokenizer, requested.source_prefix, self.target_lang)
        self.forced_bos_token = requested.forced_bos_token
        self.steps = requested.steps
        self.settings = replace(
            requested,
            source_lang=self.source_lang,
            target_lang=self.target_lang,
            source_prefix=self.source_prefix,
            separate_vocabularies=self.target is not self.source,
        )
        self.source_preprocessor = self._build_preprocessor(self.source_lang)
        self.target_preprocessor = self._build_preprocessor(self.target_lang)

        target_tag_id = set_languages(tokenizer, self.source_lang, self.target_lang, self.forced_bos_token)
        self.source_frame = _infer_frame(tokenizer, "text")
        self.target_frame = _infer_frame(self.target, "text_target")
        self.forced_bos_token_id, self.decoder_start_token_id = self._resolve_start_tokens(target_tag_id)
        self._prefix_tags = get_prefix_tags(tokenizer)
        language_tag_ids = get_language_tags(tokenizer).values()
        self._control_ids = {*self.target.all_special_ids, *language_tag_ids, *self._prefix_tags.values()}
        # M2M100's `len` excludes its tags. With two vocabularies, Marian's and FSMT's `len` is the source's.
        min_vocab_size = max(language_tag_ids, default=-1) + 1
        self.source_vocab_size = max(len(tokenizer), min_vocab_size)
        self.target_vocab_size = max(
            len(getattr(tokenizer, "target_encoder", self.target)),
            getattr(tokenizer, "tgt_vocab_size", 0),
            min_vocab_size,
        )

    def _build_preprocessor(self, language: str | None) -> Preprocessor:
        return Preprocessor(self.steps, language, self.settings.spellings.get(get_primary_language(language or "")))

    def _resolve_start_tokens(self, target_tag_id: int | None) -> tuple[int | None, int | None]:
        """Return `forced_bos_token_id` and `decoder_start_token_id`, and add a forced token to `target_frame`."""
        if target_tag_id in self.target_frame.after:
            # mBART's labels end in the tag, and its shift moves the last label to the front.
            return None, target_tag_id
        if target_tag_id is not None:
            shifts_like_mbart = type(self.source).__name__.startswith("MBart")
            return target_tag_id, self.source.eos_token_id if shifts_like_mbart else None
        if self.forced_bos_token is None:
            return None, None
        forced_id = self.target.get_vocab().get(self.forced_bos_token)
        if forced_id is None:
            raise UsageError(
                f"`forced_bos_token` is {self.forced_bos_token!r}, which is not in the vocabulary. Omit it: "
                "this model has no language tags to start a translation with."
            )
        if forced_id not in self.target_frame.before:
            # The labels must contain the token that generation will force.
            self.target_frame.before.insert(0, forced_id)
        return forced_id, None

    @property
    def languages(self) -> tuple[str | None, str | None]:
        """The source and target language that the model is asked for. A prefix such as T5's takes precedence."""
        source, target = parse_prefix_languages(self.source_prefix)
        # Where they agree, the configured code is returned because it may be more specific, such as pt_BR.
        return (
            source if source and source != get_primary_language(self.source_lang or "") else self.source_lang,
            target if target and target != get_primary_language(self.target_lang or "") else self.target_lang,
        )

    @property
    def lowercased(self) -> bool:
        return self.steps.casing == "lower"

    @property
    def needs_translator(self) -> bool:
        """True if `AutoTokenizer` alone, given `source_prefix` and raw text, would encode or decode incorrectly."""
        if self.steps.moses_tokenize or self.steps.segment_chinese:
            return True
        # A tokenizer that we trained lowercases and appends the end token itself; a pretrained one may do neither.
        return self.encode_sources(["A"]) != [self.source(self.source_prefix + "A")["input_ids"]]

    @property
    def fingerprint(self) -> str:
        """A hash of the tokenizers and settings that determine the ids. It is stable across processes."""
        settings = replace(self.settings, direction_prefixes={})
        digest = hashlib.sha256(json.dumps(serialize_settings(settings), sort_keys=True).encode())
        digest.update(repr((self.source_frame, self.target_frame)).encode())
        for tokenizer in (self.source, self.target):
            digest.update(serialize_tokenizer(tokenizer))
        return digest.hexdigest()[:16]

    def encode_sources(self, texts: Iterable[str]) -> list[list[int]]:
        """Return the input ids, including the prefix, tags and end token, without truncation."""
        preprocessed = [self._add_prefix(self.source_preprocessor(text)) for text in texts]
        return self._encode_texts(self.source, "text", preprocessed, self.source_frame)

    def encode_targets(self, texts: Iterable[str]) -> list[list[int]]:
        """Return the labels, including the tags and end token, without truncation."""
        preprocessed = [self.target_preprocessor(text) for text in texts]
        return self._encode_texts(self.target, "text_target", preprocessed, self.target_frame)

    def _encode_texts(
        self, tokenizer: PreTrainedTokenizerBase, keyword: TextKeyword, texts: list[str], frame: Frame
    ) -> list[list[int]]:
        sequences = _encode_without_frame(tokenizer, keyword, texts)
        if self.settings.keep_placeholders:
            special_ids = {tokenizer.eos_token_id, tokenizer.pad_token_id, tokenizer.bos_token_id}
            sequences = [
                ids if special_ids.isdisjoint(ids) else _escape_special_ids(tokenizer, keyword, ids, special_ids)
                for ids in sequences
            ]
        return [frame.before + ids + frame.after for ids in sequences]

    def mask_pairs(self, sources: list[str], targets: list[str]) -> tuple[list[str], list[str]]:
        """Mask the placeholders if `keep_placeholders` is set. The model is trained and evaluated on the result."""
        return mask_pairs(sources, targets) if self.settings.keep_placeholders else (sources, targets)

    def unmask(self, sources: Iterable[str], outputs: list[str]) -> list[str]:
        """Restore the placeholders of each source in its output, if `keep_placeholders` is set."""
        if not self.settings.keep_placeholders:
            return outputs
        return [
            join_fragments(MaskedSource.from_text(source).unmask(output))
            for source, output in zip(sources, outputs, strict=True)
        ]

    def _add_prefix(self, text: str) -> str:
        has_prefix_tag = self._prefix_tags and parse_leading_tag(text)
        has_task_prefix = text.startswith(self.source_prefix) and is_task_prefix(self.source_prefix)
        return text if has_prefix_tag or has_task_prefix else self.source_prefix + text

    def decode(self, sequences: Iterable[Any]) -> list[str]:
        """Return one line of detokenized text for each list, array or tensor of target ids."""
        return [self._decode_sequence(ids.tolist() if hasattr(ids, "tolist") else ids) for ids in sequences]

    def _decode_sequence(self, ids: Iterable[int]) -> str:
        # Labels are padded with -100, and a model may have more logits than its tokenizer has tokens.
        text_ids = [
            token_id for token_id in ids if 0 <= token_id < self.target_vocab_size and token_id not in self._control_ids
        ]
        if text_ids and text_ids[0] == self.forced_bos_token_id:
            del text_ids[0]
        text = self.target.decode(text_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return self.target_preprocessor.restore(_LINE_BREAKS.sub(" ", text))

    def save_pretrained(self, directory: str | Path) -> None:
        save_tokenizers(Path(directory), self.source, self.target, self.settings)

    @classmethod
    def from_pretrained(
        cls,
        path_or_repo: str | Path,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        source_prefix: str | None = None,
        forced_bos_token: str | None = None,
        prefixes: TaskPrefixes | None = None,
        **hub_kwargs: Any,
    ) -> Self:
        """Load from any model's directory or Hub repository. The arguments override the saved settings.

        `prefixes` are the model's task prefixes. They apply if it was saved without a prefix, or with one of them.
        Passing them, even empty, means that the model will not be trained, so a direction that it lacks is rejected.
        """
        tokenizer, target_tokenizer, saved = load_tokenizers(str(path_or_repo), **hub_kwargs)
        requested = TokenizerSettings(source_lang, target_lang, source_prefix, forced_bos_token)
        settings = apply_overrides(str(path_or_repo), tokenizer, saved, requested, prefixes)
        saved_target_lang = saved.target_lang or _get_tokenizer_language(tokenizer, "tgt_lang", "target_lang")
        tokenizers = cls(tokenizer, target_tokenizer, **vars(settings))
        tokenizers.saved_target_lang = saved_target_lang
        return tokenizers


def _get_tokenizer_language(
    tokenizer: PreTrainedTokenizerBase, tag_attribute: str, marian_attribute: str
) -> str | None:
    """Return the language that `tokenizer` was set to or saved with."""
    if get_language_tags(tokenizer):
        return getattr(tokenizer, tag_attribute)
    return getattr(tokenizer, marian_attribute, None)


def _infer_frame(tokenizer: PreTrainedTokenizerBase, keyword: TextKeyword) -> Frame:
    """Compare the ids of one word with and without special tokens."""
    framed_ids = tokenizer(**{keyword: "a"})["input_ids"]
    text_ids = tokenizer(**{keyword: "a"}, add_special_tokens=False)["input_ids"]
    start = next(index for index in range(len(framed_ids) + 1) if framed_ids[index : index + len(text_ids)] == text_ids)
    before, after = framed_ids[:start], framed_ids[start + len(text_ids) :]
    if tokenizer.eos_token_id is not None and tokenizer.eos_token_id not in after:
        after.append(tokenizer.eos_token_id)  # Without it, a model never learns to stop.
    return Frame(before, after)


def _reset_backend(tokenizer: PreTrainedTokenizerBase) -> Tokenizer:
    """Return the Rust tokenizer, after clearing the padding and truncation that the last call of `tokenizer` set."""
    backend = tokenizer.backend_tokenizer
    backend.no_truncation()
    backend.no_padding()
    backend.encode_special_tokens = tokenizer.split_special_tokens
    return backend


def _encode_without_frame(
    tokenizer: PreTrainedTokenizerBase, keyword: TextKeyword, texts: list[str]
) -> list[list[int]]:
    if not texts:
        return []
    if tokenizer.is_fast:  # Calling `tokenizer` would also compute offsets and attention masks.
        encodings = _reset_backend(tokenizer).encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]
    return tokenizer(**{keyword: texts}, add_special_tokens=False, verbose=False)["input_ids"]


def _escape_special_ids(
    tokenizer: PreTrainedTokenizerBase, keyword: TextKeyword, ids: list[int], special_ids: set[int]
) -> list[int]:
    """Re-encode each of `special_ids` in `ids` as ordinary text."""
    escaped_ids: list[int] = []
    for token_id in ids:
        if token_id in special_ids:
            # In two parts, because some vocabularies also contain `</s>` as an ordinary subword.
            token = tokenizer.convert_ids_to_tokens(token_id)
            first_ids, remaining_ids = _encode_without_frame(tokenizer, keyword, [token[:1], token[1:]])
            escaped_ids += first_ids + remaining_ids
        else:
            escaped_ids.append(token_id)
    return escaped_ids


def serialize_tokenizer(tokenizer: PreTrainedTokenizerBase) -> bytes:
    """Return everything that determines the ids that `tokenizer` produces, for hashing."""
    if tokenizer.is_fast:
        return f"{_reset_backend(tokenizer).to_str()}{tokenizer.split_special_tokens}".encode()
    vocabularies = [type(tokenizer).__name__, tokenizer.get_vocab(), getattr(tokenizer, "target_encoder", None)]
    subword_models = (getattr(tokenizer, name, None) for name in ("sp_model", "spm_source", "spm_target"))
    serialized_models = [model.serialized_model_proto() for model in subword_models if model is not None]
    return b"".join([json.dumps(vocabularies, sort_keys=True).encode(), *serialized_models])
