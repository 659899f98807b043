"""Adding tags for new languages to a multilingual tokenizer."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hf_mlo.errors import UsageError
from hf_mlo.text.language_labels import parse_subtags
from hf_mlo.tokenization.editing.vocabulary_files import rewrite_vocabulary
from hf_mlo.tokenization.files import TokenizerSettings, save_tokenizers
from hf_mlo.tokenization.language_tags import find_matching_codes, get_language_tags, get_tag_ids, resolve_code

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_LANGUAGE_CODE = re.compile(r"([A-Za-z]{2,3})(?:[-_][A-Za-z0-9]+)*")


def find_missing_languages(
    tokenizer: PreTrainedTokenizerBase, language_pairs: Iterable[tuple[str, str]], related_languages: Sequence[str]
) -> dict[str, str | None]:
    """Map the new code of each language that lacks a tag to the code of the language that initializes it, or to None.

    `related_languages` holds the values of `--related_language`, each `OLD` or `NEW=OLD`.
    """
    model_codes = get_tag_ids(tokenizer)
    if not model_codes:
        return {}
    if get_language_tags(tokenizer):
        languages = [language for pair in language_pairs for language in pair]
    else:  # A prefix tag names only the target language.
        languages = [target_lang for _, target_lang in language_pairs]
    missing = [language for language in dict.fromkeys(languages) if not find_matching_codes(language, model_codes)]
    new_codes: list[str] = []
    for language in sorted(missing, key=len, reverse=True):  # Longest first, so that `gsw` reuses `gsw_Latn`.
        _, _, region = parse_subtags(language)
        matching_codes = find_matching_codes(language, new_codes)
        if not any(not region or parse_subtags(code)[2] in ("", region) for code in matching_codes):
            new_codes.append(_make_code(tokenizer, language))
    # Restore the order of `language_pairs`.
    new_codes = list(dict.fromkeys(code for language in missing for code in find_matching_codes(language, new_codes)))
    related_codes = _parse_related_languages(related_languages, new_codes, model_codes) if new_codes else {}
    return {code: related_codes.get(code, related_codes.get("")) for code in new_codes}


def _parse_related_languages(
    related_languages: Sequence[str], new_codes: list[str], model_codes: Collection[str]
) -> dict[str, str]:
    """Map new codes to related model codes. The key "" holds the default for the new codes that have no entry."""
    related_codes: dict[str, str] = {}
    for entry in related_languages:
        new_language, _, old_language = entry.rpartition("=")
        keys = find_matching_codes(new_language, new_codes) if new_language else [""]
        if not keys:
            raise UsageError(
                f"`related_language` names {new_language}, but the model lacks only {' and '.join(new_codes)}."
            )
        if not related_codes.keys().isdisjoint(keys):
            raise UsageError("`related_language` takes one language for each new one. Name each, as in gsw=de frp=fr.")
        related_codes |= dict.fromkeys(keys, resolve_code(old_language, model_codes, "related_language"))
    return related_codes


def add_languages(
    tokenizer: PreTrainedTokenizerBase, settings: TokenizerSettings, codes: Iterable[str], directory: Path
) -> None:
    """Save `tokenizer` in `directory`, with a new tag for each of `codes` in the format of its existing tags."""
    save_tokenizers(directory, tokenizer, tokenizer, settings)
    example_code, example_id = next(iter(get_tag_ids(tokenizer).items()))
    example_tag = tokenizer.convert_ids_to_tokens(example_id)
    tags = [example_tag.replace(example_code, code) for code in codes]
    rewrite_vocabulary(directory, tokenizer, "add_missing_languages", tags=tags)


def _make_code(tokenizer: PreTrainedTokenizerBase, language: str) -> str:
    if not (match := _LANGUAGE_CODE.fullmatch(language)):
        raise UsageError(f"{language!r} cannot become a tag. Give a language code, such as gsw or gsw_Latn.")
    if not get_language_tags(tokenizer) or hasattr(tokenizer, "lang_code_to_token"):
        return language
    # NLLB's and mBART's tags have no delimiters, so they are recognized by a script or region. mBART uses XX for none.
    _, script, region = parse_subtags(language)
    return f"{match[1].lower()}_{script or (region if region.isalpha() else 'XX')}"
