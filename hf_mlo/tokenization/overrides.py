"""Combining a model's saved tokenizer settings with the languages and prefix that the caller requests."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from hf_mlo.errors import UsageError
from hf_mlo.text.languages import get_primary_language
from hf_mlo.tokenization.files import TokenizerSettings
from hf_mlo.tokenization.language_tags import (
    TaskPrefixes,
    find_matching_codes,
    get_language_tags,
    get_prefix_tags,
    is_t5,
    parse_prefix_languages,
    resolve_code,
)

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)


class SavedDirection(NamedTuple):
    source_lang: str
    target_lang: str
    prefix: str


def find_saved_direction(
    saved: TokenizerSettings, source_lang: str | None, target_lang: str | None
) -> SavedDirection | None:
    """Return the one entry of `saved.direction_prefixes` for these languages. None prefers the saved language."""
    directions = _list_saved_directions(saved)
    for side, code in (("target_lang", target_lang), ("source_lang", source_lang)):
        if code:
            matching_codes = find_matching_codes(code, {getattr(direction, side) for direction in directions})
            directions = [direction for direction in directions if getattr(direction, side) in matching_codes]
    for side in ("target_lang", "source_lang"):
        preferred = [direction for direction in directions if getattr(direction, side) == getattr(saved, side)]
        directions = preferred or directions
    return directions[0] if len({(direction.target_lang, direction.prefix) for direction in directions}) == 1 else None


def apply_overrides(
    model_name: str,
    tokenizer: PreTrainedTokenizerBase,
    saved: TokenizerSettings,
    requested: TokenizerSettings,
    prefixes: TaskPrefixes | None,
) -> TokenizerSettings:
    """Return `saved` with the languages, prefix and forced token that are set in `requested`.

    `prefixes` are the model's task prefixes, or None if it may still be trained. A target language that the model
    cannot select is then only a warning, and otherwise an error.
    """
    language_tags, prefix_tags = get_language_tags(tokenizer), get_prefix_tags(tokenizer)
    source_lang = requested.source_lang or saved.source_lang
    target_lang = requested.target_lang or saved.target_lang
    if language_tags and not (source_lang or tokenizer.init_kwargs.get("src_lang")):
        resolve_code(None, language_tags, "source_lang")  # Raises an error. The tokenizer would assume English.
    prefix = requested.source_prefix
    if prefix is None and (direction := find_saved_direction(saved, requested.source_lang, requested.target_lang)):
        source_lang = requested.source_lang or direction.source_lang
        target_lang = requested.target_lang or direction.target_lang
        is_main_direction = direction[:2] == (saved.source_lang, saved.target_lang)
        prefix = saved.source_prefix if is_main_direction else direction.prefix
    if prefix is None:
        prefix = _choose_task_prefix(saved, requested, prefixes or {})
    if prefix is None and prefixes is not None and not (language_tags or prefix_tags):
        _check_target_language(model_name, saved, requested, prefixes)

    needs_prefix = prefixes or (prefix_tags and is_t5(tokenizer))
    if needs_prefix and not target_lang and prefix is None and saved.source_prefix is None:
        logger.warning(
            f"{model_name} was saved without the prefix that selects the target language. Unless each text "
            "begins with one, give --target_lang or --source_prefix."
        )
    can_select_languages = language_tags or prefix_tags or saved.source_prefix or prefix is not None
    if not can_select_languages and (
        _are_different_languages(source_lang, saved.source_lang)
        or _are_different_languages(target_lang, saved.target_lang)
    ):
        logger.warning(
            f"{model_name} was made for {saved.source_lang} to {saved.target_lang} and has no language tags, so "
            f"it will not translate {source_lang} to {target_lang} until it is trained to. If it was trained to with a "
            "prefix, give that --source_prefix."
        )

    # A saved forced token or prefix tag names the saved target language, so it is dropped if that changes.
    changes_target = bool(saved.target_lang) and target_lang != saved.target_lang
    saved_forced_token = None if changes_target and language_tags else saved.forced_bos_token
    if prefix is None and not (changes_target and prefix_tags and saved.source_prefix):
        prefix = saved.source_prefix
        _warn_if_prefix_is_stale(saved, requested, changes_target)
    return replace(
        saved,
        source_lang=source_lang,
        target_lang=target_lang,
        source_prefix=prefix,
        forced_bos_token=requested.forced_bos_token or saved_forced_token,
    )


def _list_saved_directions(saved: TokenizerSettings) -> list[SavedDirection]:
    return [
        SavedDirection(source_lang, target_lang, prefix)
        for source_lang, prefixes in saved.direction_prefixes.items()
        for target_lang, prefix in prefixes.items()
    ]


def _check_target_language(
    model_name: str, saved: TokenizerSettings, requested: TokenizerSettings, prefixes: TaskPrefixes
) -> None:
    """Raise if a model with no tag and no known prefix for `requested.target_lang` would write another language."""
    directions: list[tuple[str | None, ...]] = [direction[:2] for direction in _list_saved_directions(saved)]
    if requested.target_lang and prefixes and saved.source_prefix is None:
        directions = list(prefixes)
    elif not _are_different_languages(requested.target_lang, saved.target_lang):
        return
    elif not directions:
        if not saved.source_prefix and _are_different_languages(requested.source_lang, saved.source_lang):
            return  # A model that was saved without its directions may tell them apart by the source text.
        directions = [(saved.source_lang, saved.target_lang)]
    listing = ", ".join(f"{source_lang} to {target_lang}" for source_lang, target_lang in directions)
    raise UsageError(
        f"{model_name} was made for {listing}, and has no tag or prefix for "
        f"{requested.source_lang or saved.source_lang or 'en'} to {requested.target_lang}. If it was trained to "
        "translate that, give its --source_prefix, or --source_prefix '' if it needs none."
    )


def _choose_task_prefix(saved: TokenizerSettings, requested: TokenizerSettings, prefixes: TaskPrefixes) -> str | None:
    """Return the model's prefix for the requested languages, unless it was saved with a custom prefix."""
    if not (prefixes and requested.target_lang):
        return None
    target_language = get_primary_language(requested.target_lang)
    if saved.source_prefix is None:
        return prefixes.get((get_primary_language(requested.source_lang or "en"), target_language))
    if saved.source_prefix in prefixes.values():  # It was saved for one of its tasks, and may be asked for another.
        return prefixes.get((get_primary_language(requested.source_lang or saved.source_lang or ""), target_language))
    return None


def _warn_if_prefix_is_stale(saved: TokenizerSettings, requested: TokenizerSettings, changes_target: bool) -> None:
    if not saved.source_prefix:
        return
    if changes_target:
        logger.warning(
            f"Keeping the prefix {saved.source_prefix!r}, which was saved for {saved.target_lang}, not "
            f"{requested.target_lang}. `--source_prefix` changes it."
        )
    elif _are_different_languages(requested.source_lang, parse_prefix_languages(saved.source_prefix)[0]):
        logger.warning(
            f"Keeping the prefix {saved.source_prefix!r}, which is not for text in {requested.source_lang}. "
            "`--source_prefix` changes it."
        )


def _are_different_languages(first_code: str | None, second_code: str | None) -> bool:
    """Return False if either language is unknown."""
    if not (first_code and second_code):
        return False
    languages = {get_primary_language(first_code), get_primary_language(second_code)}
    return len(languages) == 2 and languages != {"no", "nb"}  # Text labelled Norwegian is nearly always Bokmål.
