"""The tokens and prefixes that tell a multilingual model its languages.

There are two kinds of tags. The tokenizers of mBART, M2M100 and NLLB add *language tags* to both sides themselves.
Marian and MADLAD expect a *prefix tag*, which names the target language, at the start of the source text.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from hf_mlo.errors import UsageError
from hf_mlo.text.language_labels import get_label_language, parse_subtags
from hf_mlo.text.languages import get_primary_language

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

type TaskPrefixes = Mapping[tuple[str, ...], str]
"""Source prefixes by `(source language, target language)`."""

_MARIAN_TAG = re.compile(r">>([^<>\s]+)<<")
_MADLAD_TAG = re.compile(r"<2([a-z]{2,3}(?:[-_]\w+)?)>")
_NLLB_OR_MBART_TAG = re.compile(r"([a-z]{2,3}_[A-Z][A-Za-z]{1,3})")
_M2M100_TAG = re.compile(r"__([\w-]+)__")
_TASK_PREFIX = re.compile(r"(?i)translate (?:from )?(?:(\w+) )?to (\w+)")
_MARIAN_VARIANT_CODES = {("pt", "BR"): "pob"}


def get_language_tags(tokenizer: PreTrainedTokenizerBase) -> dict[str, int]:
    """Return the id of each language tag, by the code that `tokenizer.src_lang` takes. Empty for most tokenizers."""
    if not hasattr(tokenizer, "set_tgt_lang_special_tokens"):
        return {}
    # NLLB has no table of languages, and users add languages to the other tokenizers as special tokens.
    pattern = _M2M100_TAG if hasattr(tokenizer, "lang_code_to_token") else _NLLB_OR_MBART_TAG
    added_tags = _find_tags(pattern, tokenizer.get_added_vocab())
    return {**added_tags, **getattr(tokenizer, "lang_code_to_id", {})}


def get_marian_tags(tokenizer: PreTrainedTokenizerBase) -> dict[str, int]:
    """Return the id of each `>>code<<` token, by code. Only Marian models with several target languages have them."""
    tokens = getattr(tokenizer, "supported_language_codes", None) or []
    return {token[2:-2]: tokenizer.convert_tokens_to_ids(token) for token in tokens}


def get_prefix_tags(tokenizer: PreTrainedTokenizerBase) -> dict[str, int]:
    """Return the id of each prefix tag, by code: Marian's `>>deu<<` or MADLAD's `<2de>`."""
    if not is_t5(tokenizer):
        return get_marian_tags(tokenizer)
    return dict(sorted(_find_tags(_MADLAD_TAG, tokenizer.get_vocab()).items()))


def _find_tags(pattern: re.Pattern[str], vocabulary: Mapping[str, int]) -> dict[str, int]:
    return {match[1]: token_id for token, token_id in vocabulary.items() if (match := pattern.fullmatch(token))}


def get_tag_ids(tokenizer: PreTrainedTokenizerBase) -> dict[str, int]:
    """Return the language tags or the prefix tags, whichever kind `tokenizer` has."""
    return get_language_tags(tokenizer) or get_prefix_tags(tokenizer)


def is_t5(tokenizer: object) -> bool:
    return type(tokenizer).__name__.startswith("T5")


def get_task_prefixes(config: object) -> dict[tuple[str, ...], str]:
    """Return the prefix of each language pair that a model's `config` lists, as T5's does."""
    tasks = getattr(config, "task_specific_params", None) or {}
    return {
        match.groups(): parameters["prefix"]
        for name, parameters in tasks.items()
        if (match := re.fullmatch(r"translation_(\w+)_to_(\w+)", name)) and "prefix" in parameters
    }


def parse_prefix_languages(prefix: str) -> tuple[str | None, str | None]:
    """Return the source and target codes of a prefix such as "translate English to German: ", or None for either."""
    match = _TASK_PREFIX.match(prefix)
    return (get_label_language(match[1] or ""), get_label_language(match[2])) if match else (None, None)


def parse_leading_tag(text: str) -> str | None:
    """Return the code of the prefix tag that `text` starts with, if any."""
    match = _MARIAN_TAG.match(text) or _MADLAD_TAG.match(text)
    return match[1] if match else None


def is_task_prefix(prefix: str) -> bool:
    """Return True if `prefix` requests a translation, by a prefix tag or in words."""
    return bool(parse_leading_tag(prefix) or _TASK_PREFIX.match(prefix))


def find_matching_codes(code: str, model_codes: Collection[str]) -> list[str]:
    """Return those of `model_codes` that `code` may refer to."""
    if code in model_codes:
        return [code]
    language = get_primary_language(code)
    _, script, region = parse_subtags(code)
    if (variant_code := _MARIAN_VARIANT_CODES.get((language, region), "")) in model_codes:
        return [variant_code]
    # `de` and `de_AT` can only mean `deu_Latn`, and `zh_TW` only `zho_Hant`; but `srp_Latn` must not become `srp_Cyrl`.
    return [
        model_code
        for model_code in model_codes
        if get_primary_language(model_code) == language and (not script or parse_subtags(model_code)[1] in ("", script))
    ]


def resolve_code(code: str | None, model_codes: Collection[str], flag: str) -> str:
    """Return the one model code that `code` refers to. A tokenizer would silently turn an unknown code into `<unk>`."""
    examples = ", ".join(sorted(model_codes)[:5])
    if code is None:
        raise UsageError(f"This model is multilingual, so it needs `--{flag}`: one of its codes, such as {examples}.")
    matching_codes = find_matching_codes(code, model_codes)
    if len(matching_codes) == 1:
        return matching_codes[0]
    language = get_primary_language(code)
    same_language_codes = sorted(other for other in model_codes if get_primary_language(other) == language)
    if suggestions := same_language_codes or difflib.get_close_matches(code, model_codes):
        hint = f"Did you mean {' or '.join(suggestions)}?"
    else:
        hint = f"Use one of its {len(model_codes)} codes, such as {examples}."
    if not matching_codes and flag.endswith("_lang"):
        hint += " To add a new language, train it with --add_missing_languages."
    raise UsageError(f"`{flag}` is {code!r}, which is not a language code of this model. {hint}")


def set_languages(
    tokenizer: PreTrainedTokenizerBase, source_lang: str | None, target_lang: str | None, forced_bos_token: str | None
) -> int | None:
    """Make `tokenizer` add the tags of both languages. Return the target tag's id, or None without language tags."""
    tags = get_language_tags(tokenizer)
    if not tags:
        return None
    source_code = resolve_code(source_lang, tags, "source_lang")
    if forced_bos_token is None:
        target_code = resolve_code(target_lang, tags, "target_lang")
    else:
        target_code = resolve_code(forced_bos_token.strip("_"), tags, "forced_bos_token")  # M2M100's tag is `__de__`.
        if (
            target_lang
            and target_code != target_lang
            and (target_lang in tags or get_primary_language(target_code) != get_primary_language(target_lang))
        ):
            raise UsageError(
                f"`forced_bos_token` is {forced_bos_token!r} but `target_lang` is {target_lang!r}, so the model would "
                "generate another language than it is trained on. Omit `forced_bos_token`."
            )
    if hasattr(tokenizer, "lang_code_to_token"):  # M2M100's lookup tables lack the languages that were added.
        tokenizer.lang_code_to_token.update({code: f"__{code}__" for code in tags})
        tokenizer.lang_token_to_id.update({f"__{code}__": token_id for code, token_id in tags.items()})
    tokenizer.src_lang, tokenizer.tgt_lang = source_code, target_code
    tokenizer.init_kwargs.update(src_lang=source_code, tgt_lang=target_code)  # `save_pretrained` writes these.
    if not can_load_source_language(tokenizer):
        del tokenizer.init_kwargs["src_lang"]
    return tags[target_code]


def can_load_source_language(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Return False if `src_lang` was added to M2M100 or mBART-50, whose classes only load with a built-in one."""
    builtin_ids = getattr(tokenizer, "id_to_lang_token", None) or getattr(tokenizer, "id_to_lang_code", None)
    return not builtin_ids or get_language_tags(tokenizer)[tokenizer.src_lang] in builtin_ids


def resolve_prefix(tokenizer: PreTrainedTokenizerBase, prefix: str | None, target_lang: str | None) -> str:
    """Return the source prefix, which defaults to the prefix tag of `target_lang`.

    For a model with prefix tags, an empty `prefix` means that the source texts contain the tag themselves.
    """
    tags = get_prefix_tags(tokenizer)
    if prefix is None:
        if not tags or (is_t5(tokenizer) and target_lang is None):
            return ""
        return f"{tokenizer.convert_ids_to_tokens(tags[resolve_code(target_lang, tags, 'target_lang')])} "
    if hasattr(tokenizer, "supported_language_codes") and (match := _MARIAN_TAG.match(prefix)):
        if not tags:
            raise UsageError(f"`source_prefix` is {prefix!r}, but this model has no language tags. Omit it.")
        return f">>{resolve_code(match[1], tags, 'source_prefix')}<<{prefix[match.end() :]}"
    return prefix
