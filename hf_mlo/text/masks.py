"""Masks (`X1`, `X2` and so on), which replace protected spans in the text that a model reads and writes."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, Self

import regex

from hf_mlo.text.spans import (
    Fragments,
    Span,
    SpanMatch,
    extract_spans,
    find_placeholders,
    get_spans,
    join_fragments,
    make_regex_finder,
)
from hf_mlo.text.words import is_spaced_letter

# Lower case is accepted too, for a model that lowercases its text.
_MASK = regex.compile(r"(?<![A-Za-z])[Xx]([0-9]++)")
_STRAY_MASK = regex.compile(r" ?\b(X[0-9]++)\b")
# Text that looks like a mask, as in "BMW X1", must be masked too.
_find_literal_masks = make_regex_finder(rf"(?<![0-9])[0-9]*+{_MASK.pattern}")


class _SpanGroup(NamedTuple):
    """Consecutive spans, which share one mask.

    Attributes:
        pad_left, pad_right: The mask gets a space on that side, which the original text lacks.
    """

    spans: list[Span]
    pad_left: bool
    pad_right: bool

    def pad_mask(self, mask: str) -> str:
        return f"{' ' if self.pad_left else ''}{mask}{' ' if self.pad_right else ''}"


class MaskedSource:
    """A source sentence whose spans are replaced by masks.

    Attributes:
        text: The model's input.
    """

    def __init__(self, fragments: Sequence[str | Span]) -> None:
        self._groups: list[_SpanGroup] = []
        self._literal_masks: set[Span] = set()
        self.text = ""
        if spans := get_spans(fragments):
            fragments = extract_spans(fragments, _find_literal_masks)
            self._literal_masks = set(get_spans(fragments)) - set(spans)
        for part in _group_spans(fragments):
            if isinstance(part, _SpanGroup):
                self._groups.append(part)
                part = part.pad_mask(f"X{len(self._groups)}")
            self.text += part

    @classmethod
    def from_text(cls, source: str) -> Self:
        return cls(extract_spans([source], _find_visible_placeholders))

    def mask_translation(self, translation: str) -> str:
        """Return `translation` with the source's masks. A placeholder that the source lacks is not masked."""
        if not self._groups:
            return translation
        masks_by_text: defaultdict[str, deque[str]] = defaultdict(deque)
        for number, group in enumerate(self._groups, start=1):
            masks_by_text[join_fragments(group.spans)].append(f"X{number}")
        text = ""
        for part in _group_spans(extract_spans([translation], _find_visible_placeholders, _find_literal_masks)):
            if isinstance(part, _SpanGroup):
                unused_masks = masks_by_text[join_fragments(part.spans)]
                part = part.pad_mask(unused_masks.popleft()) if unused_masks else join_fragments(part.spans)
            text += part
        return text

    def unmask(self, output: str) -> Fragments:
        """Replace every occurrence of a mask in `output` with its spans. Masks that the source lacks stay as text."""
        fragments: Fragments = []
        position, strip_left = 0, False
        for mask in _MASK.finditer(output) if self._groups else ():
            if len(mask[1]) < 9 and 1 <= int(mask[1]) <= len(self._groups):
                group, text = self._groups[int(mask[1]) - 1], output[position : mask.start()]
                text = text.lstrip() if strip_left else text
                fragments.append(text.rstrip() if group.pad_left else text)
                fragments += [span.text if span in self._literal_masks else span for span in group.spans]
                position, strip_left = mask.end(), group.pad_right
        fragments.append(output[position:].lstrip() if strip_left else output[position:])
        return [fragment for fragment in fragments if fragment]

    def has_each_mask_once(self, output: str) -> bool:
        return not self._groups or sorted(_MASK.findall(output)) == sorted(map(str, range(1, len(self._groups) + 1)))


def remove_stray_masks(output: str, source: str) -> str:
    """Remove the masks that `source` lacks. A model that was trained on masks may generate them spuriously."""
    return _STRAY_MASK.sub(lambda mask: mask[0] if mask[1].lower() in source.lower() else "", output).strip()


def mask_pairs(sources: Sequence[str], targets: Sequence[str]) -> tuple[list[str], list[str]]:
    """Mask the placeholders of each source, and the same placeholders in its target."""
    masked_sources = [MaskedSource.from_text(source) for source in sources]
    masked_targets = [source.mask_translation(target) for source, target in zip(masked_sources, targets, strict=True)]
    return [source.text for source in masked_sources], masked_targets


def _find_visible_placeholders(text: str) -> Iterator[SpanMatch]:
    """Find all placeholders except those that consist of whitespace."""
    return ((start, end, span) for start, end, span in find_placeholders(text) if span.text.strip())


def _group_spans(fragments: Sequence[str | Span]) -> Iterator[str | _SpanGroup]:
    groups = [list(group) for _, group in groupby(fragments, lambda fragment: isinstance(fragment, str))]
    texts = ["", *map(join_fragments, groups), ""]
    for index, group in enumerate(groups, start=1):
        if spans := get_spans(group):
            pad_left = _needs_padding(texts[index - 1][-1:], is_inside_pair=bool(spans[0].closes))
            pad_right = _needs_padding(texts[index + 1][:1], is_inside_pair=bool(spans[-1].opens))
            yield _SpanGroup(spans, pad_left, pad_right)
        else:
            yield texts[index]


def _needs_padding(adjacent_character: str, *, is_inside_pair: bool) -> bool:
    return is_spaced_letter(adjacent_character) or (is_inside_pair and bool(adjacent_character.strip()))
