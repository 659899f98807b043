"""Reusing a run's tokenizers for another language pair, with that pair's tags or prefix."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hf_mlo.errors import UsageError
from hf_mlo.text.languages import get_primary_language
from hf_mlo.tokenization.language_tags import (
    TaskPrefixes,
    get_language_tags,
    get_prefix_tags,
    get_tag_ids,
    parse_prefix_languages,
    resolve_prefix,
    set_languages,
)
from hf_mlo.tokenization.overrides import find_saved_direction
from hf_mlo.tokenization.pair import TokenizerPair


def derive_tokenizer_pair(base: TokenizerPair, direction: Mapping[str, str], prefixes: TaskPrefixes) -> TokenizerPair:
    """Return a pair that shares the tokenizers of `base`, but translates in `direction`.

    `direction` may override `source_lang`, `target_lang` and `source_prefix`. `prefixes` are the model's task prefixes.
    """
    if not direction:
        return base
    source_lang = direction.get("source_lang", str(base.source_lang))
    target_lang = direction.get("target_lang", str(base.target_lang))
    changes_languages = (source_lang, target_lang) != (base.source_lang, base.target_lang)
    if changes_languages and (base.steps.segment_chinese or base.settings.spellings):
        raise UsageError(
            f"Truecasing and jieba are set up for the run's own pair of languages, {base.source_lang} to "
            f"{base.target_lang}, so a corpus cannot be from {source_lang} to {target_lang}."
        )
    prefix: str | None
    if "source_prefix" in direction:
        prefix = direction["source_prefix"]
    elif changes_languages and (saved_direction := find_saved_direction(base.settings, source_lang, target_lang)):
        prefix = saved_direction.prefix
    else:
        prefix = _choose_prefix(base, source_lang, target_lang, prefixes)
    keeps_forced_token = target_lang == base.target_lang or not get_language_tags(base.source)
    settings = replace(
        base.settings,
        source_lang=source_lang,
        target_lang=target_lang,
        source_prefix=prefix,
        forced_bos_token=base.forced_bos_token if keeps_forced_token else None,
    )
    try:
        return TokenizerPair(base.source, base.target, **vars(settings))
    finally:
        # A pair records its tags on construction, so the shared tokenizer can be reset to the languages to be saved.
        set_languages(base.source, base.source_lang, base.target_lang, base.forced_bos_token)


def record_direction_prefixes(base: TokenizerPair, trained: Sequence[TokenizerPair]) -> None:
    """Add to the settings of `base` the prefix of each direction in `trained`, which has one entry for each corpus."""
    prefixes: dict[tuple[str, str], str] = {}
    # Of several prefixes for one direction, the run's own takes precedence, and then the first.
    for pair in sorted(trained, key=lambda pair: pair.source_prefix != base.source_prefix):
        prefixes.setdefault((str(pair.source_lang), str(pair.target_lang)), pair.source_prefix)
    has_one_direction = prefixes.keys() <= {(base.source_lang, base.target_lang)}
    needs_only_tags = get_tag_ids(base.source) and all(
        prefix == resolve_prefix(base.source, None, target_lang) for (_, target_lang), prefix in prefixes.items()
    )
    if (has_one_direction or needs_only_tags) and not base.settings.direction_prefixes:
        return
    # A prefix of the starting model is obsolete if this run trains it only on other target languages.
    trained_targets = {(prefix, target_lang) for (_, target_lang), prefix in prefixes.items()}
    for source_lang, inherited_prefixes in base.settings.direction_prefixes.items():
        for target_lang, prefix in inherited_prefixes.items():
            if (prefix, target_lang) in trained_targets or all(prefix != other for other, _ in trained_targets):
                prefixes.setdefault((source_lang, target_lang), prefix)
    direction_prefixes: dict[str, dict[str, str]] = {}
    for (source_lang, target_lang), prefix in prefixes.items():
        direction_prefixes.setdefault(source_lang, {})[target_lang] = prefix
    base.settings = replace(base.settings, direction_prefixes=direction_prefixes)


def _choose_prefix(base: TokenizerPair, source_lang: str, target_lang: str, prefixes: TaskPrefixes) -> str | None:
    """Return the source prefix for a direction, or None if `TokenizerPair` should derive it from `target_lang`."""
    if get_prefix_tags(base.source):
        return base.source_prefix if target_lang == base.target_lang else None
    source_language, target_language = get_primary_language(source_lang), get_primary_language(target_lang)
    prefix_source_language, _ = parse_prefix_languages(base.source_prefix)
    has_same_target = target_language == get_primary_language(str(base.target_lang))
    if get_language_tags(base.source) or (has_same_target and prefix_source_language in (None, source_language)):
        return base.source_prefix
    if (source_language, target_language) in prefixes:
        return prefixes[source_language, target_language]
    raise UsageError(
        f"The model has no language tags, and no prefix for {source_lang} to {target_lang}. Give this corpus one, as "
        f"in 'CORPUS,source_prefix=translate {source_lang} to {target_lang}: ', or disable it with an empty "
        "`source_prefix=`."
    )
