"""Finds the terms whose translation the user has specified."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from hf_mlo.data.readers.base import Pair
from hf_mlo.text.spans import Span, extract_spans, find_placeholders
from hf_mlo.text.words import iter_match_units

type _TermKey = tuple[str, ...]
"""The normalized words of a term."""


class Glossary:
    """A span finder that matches terms as whole words, case-insensitively.

    Of overlapping terms the longest takes precedence. Of several entries for one term, the first does.
    """

    def __init__(self, pairs: Iterable[Pair]) -> None:
        self._entries: defaultdict[_TermKey, dict[str, str]] = defaultdict(dict)
        self._lengths_by_first_word: defaultdict[str, set[int]] = defaultdict(set)
        for pair in pairs:
            key, target = _make_term_key(pair.source), pair.targets[0]
            if key and target.strip():
                self._entries[key].setdefault(pair.source, " ".join(target.split()))
                self._lengths_by_first_word[key[0]].add(len(key))

    def __call__(self, text: str) -> Iterator[tuple[int, int, Span]]:
        is_covered, selected_matches = bytearray(len(text)), []
        for start, end, key in sorted(self._find_matches(text), key=lambda match: match[1] - match[0], reverse=True):
            if not any(is_covered[start:end]):
                is_covered[start:end] = b"\1" * (end - start)
                selected_matches.append((start, end, key))
        for start, end, key in sorted(selected_matches):
            # Prefer the entry with the same case: "Windows" and "windows" may be two terms.
            entries, source_term = self._entries[key], text[start:end]
            target_term = entries.get(source_term) or next(iter(entries.values()))
            yield start, end, Span(target_term, "term", original=source_term)

    def find_target_terms(self, source: str) -> list[str]:
        """Return the translation of each occurrence of a term in `source`, outside placeholders."""
        fragments = extract_spans([source], find_placeholders, self)
        return [fragment.text for fragment in fragments if isinstance(fragment, Span) and fragment.kind == "term"]

    def _find_matches(self, text: str) -> Iterator[tuple[int, int, _TermKey]]:
        """Yield the start offset, end offset and key of every term in `text`, including overlapping ones."""
        located_words = list(iter_match_units(text))
        words = tuple(word for _, _, word in located_words)
        for index, word in enumerate(words):
            for length in self._lengths_by_first_word.get(word, ()):
                key = words[index : index + length]
                if len(key) == length and key in self._entries:
                    yield located_words[index][0], located_words[index + length - 1][1], key


def find_missing_terms(terms: Iterable[str], translation: str) -> list[str]:
    """Return the `terms` that `translation` lacks as whole words. A term that is listed twice must occur twice."""
    text = _join_words_with_delimiters(translation)
    missing_terms = []
    remaining_counts: dict[str, int] = {}
    for term in terms:
        pattern = _join_words_with_delimiters(term)
        remaining_counts[pattern] = remaining_counts.get(pattern, text.count(pattern)) - 1
        if remaining_counts[pattern] < 0:
            missing_terms.append(term)
    return missing_terms


def _join_words_with_delimiters(text: str) -> str:
    """Surround each normalized word with its own spaces, so that a substring search matches whole words only."""
    return f" {'  '.join(_make_term_key(text))} "


def _make_term_key(text: str) -> _TermKey:
    return tuple(word for _, _, word in iter_match_units(text))
