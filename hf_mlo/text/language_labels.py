"""Finding which part of a file is in which language, by its label (a column name, key or attribute) or its script."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from hf_mlo.errors import UsageError
from hf_mlo.text.languages import get_primary_language

# Only these are recognized in an arbitrary label, because many short words are also codes of rare languages.
_COMMON_LANGUAGES = frozenset(
    re.findall(
        r"\w+",
        """af am ar az be bg bn bs ca cs cy da de el en eo es et eu fa fi fr ga gl gu ha he hi hr hu hy id ig is it ja
        ka kk km kn ko la lt lv mk ml mn mr ms mt my nb ne nl no pa pl ps pt ro ru si sk sl so sq sr sv sw ta te th tl
        tr uk ur uz vi xh yo zh zu""",
    )
)
# A language name is recognized in these languages, and in the language itself.
_NAME_LOCALES = ("en", "de", "es", "fr", "it", "ja", "zh")
_NAMES_MISSING_FROM_BABEL = {
    "bokmål": "nb",
    "farsi": "fa",
    "francais": "fr",
    "mandarin": "zh",
    "slovene": "sl",
    "汉语": "zh",
    "英文": "en",
}
_CHINESE_SCRIPT_BY_REGION = {"cn": "hans", "sg": "hans", "tw": "hant", "hk": "hant", "mo": "hant"}
_SCRIPT_BY_MODIFIER = {"latin": "latn", "cyrillic": "cyrl", "devanagari": "deva", "arabic": "arab"}
# The keys are prefixes of Unicode character names. Languages that are also written in Latin letters are omitted.
_LANGUAGES_BY_SCRIPT = {
    ("CJK", "HIRAGANA", "KATAKANA"): ("zh", "ja"),
    ("HANGUL",): ("ko",),
    ("CYRILLIC",): ("ru", "uk", "bg", "mk"),
    ("ARABIC",): ("ar", "fa", "ur"),
    ("HEBREW",): ("he",),
    ("GREEK",): ("el",),
    ("DEVANAGARI",): ("hi", "mr", "ne"),
    ("THAI",): ("th",),
}
# Directly after the language only known variants are accepted, or a column named `en_notes` would be English.
_VARIANTS = "valencia|tarask|polyton|monoton|ekavsk|ijekavsk|oxendict|pinyin|1901|1996|formal|informal"
# A BCP 47 tag or a POSIX locale.
_TAG_PATTERN = re.compile(
    rf"""(?P<name>[^\W\d_]+)
    (?:[-_](?P<script>[a-z]{{4}}|latin))?
    (?:[-_](?P<region>[a-z]{{2}}|\d{{3}}))?
    (?:[-_](?P<variant>(?(region)[a-z\d]{{4,8}}|(?:{_VARIANTS})))(?:-[a-z\d]{{4,8}})*)?
    (?P<extension>-[tux](?:-[a-z\d]{{1,8}})+)?
    (?:\.(?:utf|iso|euc|gb|koi|big|cp)[\w-]*)?
    (?:@(?P<modifier>[a-z]+))?
    (?:\ ?\((?P<parenthetical>.+)\))?""",
    re.VERBOSE,
)


class _LanguageTag(NamedTuple):
    language: str
    script: str = ""
    region: str = ""
    variant: str = ""


@cache
def _load_codes_by_name(locale: str) -> dict[str, str]:
    """Map lowercase language names in `locale` to codes: all common ones for `_NAME_LOCALES`, else only its own."""
    from babel import Locale, UnknownLocaleError  # Deferred: `MLOTrainer` must be importable without Babel.

    try:
        names = Locale(locale).languages
    except UnknownLocaleError:
        return {}
    codes = _COMMON_LANGUAGES if locale in _NAME_LOCALES else [locale]
    return {names[code].lower(): code for code in codes if code in names}


def _resolve_language(name_or_code: str) -> str:
    """Locale data is slow to load, so codes load none, and names load it only up to the first match."""
    if name_or_code.isascii() and len(name_or_code) <= 3:
        return get_primary_language(name_or_code)
    for locale in (*_NAME_LOCALES, *sorted(_COMMON_LANGUAGES)):
        if code := _load_codes_by_name(locale).get(name_or_code):
            return code
    return _NAMES_MISSING_FROM_BABEL.get(name_or_code, name_or_code)


@lru_cache(maxsize=4096)
def _parse_label(label: str) -> _LanguageTag:
    label = label.strip().lower()
    match = _TAG_PATTERN.fullmatch(label)
    if not match:
        return _LanguageTag(label)
    name, script, region, variant, extension, modifier, parenthetical = match.groups("")
    language = _resolve_language(name)
    if parenthetical and _parse_label(parenthetical).language == language:  # As in "German (de-AT)".
        return _parse_label(parenthetical)
    region = "" if region == "xx" else region  # mBART's code for any region.
    if language == "zh":
        script = script or _CHINESE_SCRIPT_BY_REGION.get(region, "")
    script = _SCRIPT_BY_MODIFIER.get(script or modifier, script)
    return _LanguageTag(language, script, region, variant or extension or _SCRIPT_BY_MODIFIER.get(modifier, modifier))


def get_label_language(label: str) -> str | None:
    """Return the code of the language that `label` names, or None unless it is one of the common languages."""
    language = _parse_label(label).language
    return language if language in _COMMON_LANGUAGES else None


def is_known_language(label: str) -> bool:
    """Return True if `label` is the name of a common language, or the code of any language that Babel can name."""
    return _parse_label(label).language in _load_language_codes()


@cache
def _load_language_codes() -> frozenset[str]:
    from babel import Locale  # Deferred: `MLOTrainer` must be importable without Babel.

    return _COMMON_LANGUAGES.union(Locale("en").languages)


def parse_subtags(label: str) -> tuple[str, str, str]:
    """Return the language, script and region of `label`, in BCP 47's capitalization. Missing ones are empty."""
    tag = _parse_label(label)
    return tag.language, tag.script.title(), tag.region.upper()


def compute_label_distance(label: str, requested_code: str) -> int | None:
    """Return 0 for an exact match, up to 4 for a looser one, or None if the language or another subtag conflicts."""
    if label.strip().lower().replace("-", "_") == requested_code.lower().replace("-", "_"):
        return 0
    actual, requested = _parse_label(label), _parse_label(requested_code)
    if actual.language != requested.language:
        return None
    subtag_matches = [
        actual_subtag == requested_subtag
        for actual_subtag, requested_subtag in zip(actual[1:], requested[1:], strict=True)
        if actual_subtag and requested_subtag
    ]
    if not all(subtag_matches):
        return None
    if actual.variant not in ("", requested.variant, requested.script):
        return 4
    if subtag_matches:
        return 1
    return 3 if actual.script or actual.region else 2


def find_closest_labels(labels: Sequence[str], requested_code: str, other_code: str = "") -> list[int]:
    """Return the indices of the labels closest to `requested_code`.

    Labels that are closer to `other_code`, the other language of the pair, are excluded.
    """
    distances = {}
    for index, label in enumerate(labels):
        distance = compute_label_distance(label, requested_code)
        other_distance = compute_label_distance(label, other_code) if other_code else None
        if distance is not None and (other_distance is None or distance <= other_distance):
            distances[index] = distance
    min_distance = min(distances.values(), default=0)
    return [index for index, distance in distances.items() if distance == min_distance]


def find_source_and_target_labels(
    labels: Sequence[str], source_lang: str, target_lang: str
) -> tuple[list[int], list[int]]:
    """Return the indices of the labels closest to `source_lang`, and of those closest to `target_lang`."""
    return find_closest_labels(labels, source_lang, target_lang), find_closest_labels(labels, target_lang, source_lang)


def reject_ambiguous_variants(name: object, labels: Sequence[str], requested_code: str, flag: str) -> None:
    """Raise a `UsageError` if `labels`, which all match `requested_code`, are different variants of it."""
    variants = sorted({label.lower().replace("_", "-") for label in labels})
    if len(variants) > 1:
        raise UsageError(
            f"{name} has {' and '.join(variants)}, and {requested_code!r} could mean either. "
            f"Choose one, for example `{flag} {variants[0]}`."
        )


@lru_cache(maxsize=4096)
def is_reversed(first_label: str, second_label: str, source_lang: str, target_lang: str) -> bool | None:
    """Return True if the labels match the order target, source; False for source, target; and None for neither.

    An empty label stands for a language that the file does not declare, and matches any.
    """
    labels = (first_label, second_label)
    total_distances = {}
    for reverse, codes in ((False, (source_lang, target_lang)), (True, (target_lang, source_lang))):
        distances = [compute_label_distance(label, code) for label, code in zip(labels, codes, strict=True) if label]
        if None not in distances:
            total_distances[reverse] = sum(filter(None, distances))
    return min(total_distances, key=total_distances.__getitem__, default=None)


def are_scripts_swapped(sources: Sequence[str], targets: Sequence[str], source_lang: str, target_lang: str) -> bool:
    """Return True if a script that only one of the languages uses is rare in its column and fills the other column."""
    for script, languages in _LANGUAGES_BY_SCRIPT.items():
        is_source, is_target = (get_primary_language(code) in languages for code in (source_lang, target_lang))
        if is_source != is_target:
            expected_column, other_column = (sources, targets) if is_source else (targets, sources)
            is_rare = _compute_script_fraction(expected_column, script) < 0.1
            if is_rare and _compute_script_fraction(other_column, script) > 0.8:
                return True
    return False


def _compute_script_fraction(texts: Sequence[str], script: tuple[str, ...]) -> float:
    """Return the fraction of `texts` that contain a character of `script`."""
    text_count = sum(any(unicodedata.name(character, "").startswith(script) for character in text) for text in texts)
    return text_count / max(1, len(texts))
