"""A translation memory: approved translations, looked up by their exact source."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from hf_mlo.data.readers.base import Pair
from hf_mlo.text.spans import (
    Fragments,
    Span,
    extract_enclosing_spans,
    extract_spans,
    find_placeholders,
    get_spans,
    join_original_text,
    locate_spans,
    merge_adjacent_text,
)


class MemoryMatch(NamedTuple):
    fragments: Fragments
    has_conflicts: bool
    """True if the memory also holds a different translation of the same source."""


class TranslationMemory:
    """Case and inner spacing must match. Of several translations the last, usually the newest, is used."""

    def __init__(self, pairs: Iterable[Pair]) -> None:
        self._pairs_by_key: defaultdict[str, list[Pair]] = defaultdict(list)
        for pair in pairs:
            self._pairs_by_key[_make_lookup_key(extract_spans([pair.source], find_placeholders))].append(pair)

    def find_match(self, source: Fragments, inline_codes: Collection[Span], label: str) -> MemoryMatch | None:
        """Return the approved translation of `source`, if any.

        Args:
            inline_codes: The spans of `source` that come from a document. Each tool writes them differently, so only
                their positions must match.
            label: The context and plural form. Pairs with the same label take precedence.
        """
        unprocessed = merge_adjacent_text(
            fragment if fragment in inline_codes else join_original_text([fragment]) for fragment in source
        )
        query = extract_enclosing_spans(unprocessed, find_placeholders)
        matches = [
            (pair.label, translation)
            for pair in self._pairs_by_key.get(_make_lookup_key(query), ())
            if (translation := _replace_inline_codes(pair, get_spans(query), inline_codes))
        ]
        translations = [translation for pair_label, translation in matches if pair_label == label]
        translations = translations or [translation for _, translation in matches]
        if not translations:
            return None
        return MemoryMatch(translations[-1], has_conflicts=any(other != translations[-1] for other in translations))


def _replace_inline_codes(pair: Pair, query_spans: list[Span], inline_codes: Collection[Span]) -> Fragments | None:
    """Return the target of `pair` with the query's `inline_codes`, or None if any other span differs."""
    stored_spans = get_spans(extract_spans([pair.source], find_placeholders))
    if len(stored_spans) != len(query_spans):
        return None
    replacements = dict(zip(stored_spans, query_spans, strict=True))
    if any(stored.text != queried.text and queried not in inline_codes for stored, queried in replacements.items()):
        return None
    stored_codes = [stored for stored, queried in replacements.items() if queried in inline_codes]
    if not (fragments := locate_spans(stored_codes, pair.targets[0])):
        return None
    return [replacements[fragment] if isinstance(fragment, Span) else fragment for fragment in fragments]


def _make_lookup_key(fragments: Fragments) -> str:
    """Return the NFC-normalized text, with the same character for every span."""
    text = "".join(
        fragment if isinstance(fragment, str) else "\N{OBJECT REPLACEMENT CHARACTER}" for fragment in fragments
    )
    return unicodedata.normalize("NFC", text)
