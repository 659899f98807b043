"""Spans, the parts of a text that must survive translation unchanged, and functions that find them."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

import regex

from hf_mlo.errors import UsageError
from hf_mlo.text.printf import ARGUMENT_KEY, UNAMBIGUOUS_CONVERSION
from hf_mlo.text.words import SPACED_LETTER

type SpanKind = Literal["value", "markup", "break", "term"]


@dataclass(frozen=True, eq=False)
class Span:
    """One occurrence of protected text. Spans are compared by identity.

    Attributes:
        text: The text to put into the translation.
        kind: A `value` or a `term` acts as a word of the sentence. `markup` is attached to the adjacent words. No
            sentence continues across a `break`.
        opens, closes: The name of the pair of spans that this one opens or closes.
        in_order: The span is filled by position, like `%s`, so its order among such spans must not change.
        original: The text in the source, if it differs from `text`.
    """

    text: str
    kind: SpanKind = "value"
    opens: str = ""
    closes: str = ""
    in_order: bool = False
    original: str = ""


Fragments = list[str | Span]
"""A text as a sequence of translatable strings and protected spans."""


class LabelledFragments(Fragments):
    """A source with a label that distinguishes it from others with the same text, such as a PO entry's context."""

    def __init__(self, fragments: Fragments, label: str) -> None:
        super().__init__(fragments)
        self.label = label


type SpanMatch = tuple[int, int, Span]
"""The start offset, the end offset and the span."""

type SpanFinder = Callable[[str], Iterable[SpanMatch]]
"""Returns the spans of a text, in order."""

_SPAN_MARKER = "\N{OBJECT REPLACEMENT CHARACTER}"
_ICU_CASE = r"\s*+=?[\w-]++\s*+\{"
_ICU_START = rf"\{{\s*+[\w.-]++\s*+,\s*+(?:plural|selectordinal|select)\s*+,(?:\s*+offset:\s*+\d++)?{_ICU_CASE}"
_BOOLEAN_ATTRIBUTE = r"(?:checked|controls|disabled|hidden|multiple|open|readonly|required|selected)\b"
# Every repetition that could fail late is bounded, so that matching stays linear on a line of a million characters.
_PLACEHOLDER = rf"""
      (?P<icu_start>{_ICU_START})
    | (?P<break>\r?\n | \t | [ ]{{3,}}+ | \\[nt])
    | <(?P<verbatim>code|script|style)\b[^<>]{{0,999}}+>(?s:.){{0,999}}?</(?P=verbatim)> | <!--(?s:.){{0,999}}?-->
    | `[^`\n]{{1,200}}+`
    | <(?!\w++(?:\s(?!{_BOOLEAN_ATTRIBUTE})[\w.]++){{1,99}}+>)  # Excludes prose such as <no name>.
      (?P<slash>/)?(?P<tag>[A-Za-z_][\w:.-]*+|\d++)(?:\s(?:="[^"]{{0,999}}+"|='[^']{{0,999}}+'|[^<>]){{0,999}}+|/)?>
    | (?P<tag>\[)(?=[^\[\]\n]{{1,200}}+\]\([^\s()]{{1,999}}+\)) | (?P<slash>\])\([^\s()]{{1,999}}+\)  # Markdown links.
    | &(?!apos;|quot;)(?:[A-Za-z]\w{{1,31}}|\#\d++|\#[xX][\da-fA-F]++);  # Moses escapes quotes as those two entities.
    | (?<![A-Za-z\d])  # URLs and Windows paths.
      (?:[a-z][a-z\d+]{{1,15}}://|www\.|mailto:
        |(?:[A-Z]:|\\)\\(?=\w)(?:[\w.$()-]{{1,40}}+(?:[ ][\w()]++){{0,2}}+\\){{0,20}})
      (?:[.,;:!?'*]*+(?:\([^\s()<>]{{0,200}}+\)|\[[^\s\]]{{0,200}}+\]|[-\#$%&+/=@\\^_{{|}}~]|{SPACED_LETTER}))++
    | (?<![A-Za-z\d.+_-])(?:{SPACED_LETTER}|[.+-]){{1,64}}+  # Email addresses.
      @(?:{SPACED_LETTER}|-){{1,63}}+(?:\.(?:{SPACED_LETTER}|-)++)++
    | \{{\{{\{{?[^{{}}]{{0,200}}+\}}\}}\}}? | \{{%.{{0,200}}?%\}}
    | (?P<unnamed>\{{(?:[:!][^{{}}]{{0,50}}+)?\}})
    | [$%\#]?\{{\s?[$@-]?[\w.\[\]-]{{1,99}}+\s?(?:[,:!|](?:[^{{}}]|\{{\w*+\}}){{0,99}}+)?\}}
    | \$[A-Za-z_][A-Za-z\d_]*+ | %[A-Z][A-Z_\d]++% | %% | %\#@\w++@
    | (?<!\d(?=%[A-Za-z]{{2}}))  # Excludes prose such as 100%ig.
      %(?:(?!L\d|\(\))(?P<named>{ARGUMENT_KEY})?(?P<conversion>{UNAMBIGUOUS_CONVERSION})
        | L?\d{{1,2}})  # Qt's numbered arguments.
"""
_PLACEHOLDER_OUTSIDE_ICU = regex.compile(_PLACEHOLDER, regex.VERBOSE | regex.V1)
_PLACEHOLDER_INSIDE_ICU = regex.compile(
    rf"(?P<icu_end>\}}\s*+\}}) | (?P<break>\}}{_ICU_CASE}) | \#(?!\{{) | {_PLACEHOLDER}", regex.VERBOSE | regex.V1
)
# A fast test that rules out most sentences.
_PLACEHOLDER_PREFILTER = regex.compile(r"[\n\t\\<`&@{$%]|://|www\.|\]\(|   ")
_BLOCK_TAG = regex.compile(r"(?i)br|hr|p|div|li|[uod]l|d[dt]|h\d|t[dhr]|table|t?head|t?body|title|option|blockquote")


def find_placeholders(text: str) -> list[SpanMatch]:
    """Find printf, brace and ICU placeholders, tags, entities, code, addresses and line breaks."""
    matches: list[SpanMatch] = []
    if not _PLACEHOLDER_PREFILTER.search(text):
        return matches
    unclosed_indices: defaultdict[str, list[int]] = defaultdict(list)
    position = icu_depth = 0
    while match := (_PLACEHOLDER_INSIDE_ICU if icu_depth else _PLACEHOLDER_OUTSIDE_ICU).search(text, position):
        groups, position = match.groupdict(), match.end()
        tag = "[" if groups["slash"] == "]" else (groups["tag"] or "").lower()
        depth_change = 1 if groups["icu_start"] else -1 if groups.get("icu_end") else 0
        icu_depth += depth_change
        span = Span(match[0], in_order=bool(groups["unnamed"] or (groups["conversion"] and not groups["named"])))
        if depth_change or groups["break"] or _BLOCK_TAG.fullmatch(tag):
            span = Span(match[0], "break")
        elif groups["slash"] and unclosed_indices[tag]:
            opening_index = unclosed_indices[tag].pop()
            start, end, opening_span = matches[opening_index]
            matches[opening_index] = start, end, replace(opening_span, kind="markup", opens=f"<{start}")
            span = Span(match[0], "markup", closes=f"<{start}")
        elif tag and not (groups["slash"] or match[0].endswith("/>")):
            unclosed_indices[tag].append(len(matches))
        matches.append((match.start(), position, span))
    return matches


def make_regex_finder(pattern: str | re.Pattern[str] | regex.Pattern[str]) -> SpanFinder:
    """Return a finder that makes a `value` span of each non-empty match of `pattern`."""
    try:
        compiled = pattern if isinstance(pattern, re.Pattern) else regex.compile(pattern)
    except (regex.error, TypeError) as error:
        raise UsageError(f"`protect` takes regular expressions; {pattern!r} is not valid: {error}.") from None
    return lambda text: ((match.start(), match.end(), Span(match[0])) for match in compiled.finditer(text) if match[0])


def combine_finders(*finders: SpanFinder) -> SpanFinder:
    """Return a finder of all their spans. A span inside another is dropped, and overlapping spans are merged."""

    def find_spans(text: str) -> list[SpanMatch]:
        candidates = [match for finder in finders for match in finder(text)]
        matches: list[SpanMatch] = []
        for start, end, span in sorted(candidates, key=lambda match: (match[0], -match[1])):
            if not matches or start >= matches[-1][1]:
                matches.append((start, end, span))
            elif end > matches[-1][1]:
                merged_start = matches[-1][0]
                matches[-1] = merged_start, end, Span(text[merged_start:end], in_order=True)
        return matches

    return find_spans


def extract_spans(fragments: Sequence[str | Span], *finders: SpanFinder) -> Fragments:
    """Split the strings in `fragments` at spans. Each finder searches only the text that the previous ones left."""
    for finder in finders:
        fragments = [
            part
            for fragment in fragments
            for part in (_split_at_spans(fragment, finder) if isinstance(fragment, str) else [fragment])
        ]
    return [fragment for fragment in fragments if fragment]


def extract_enclosing_spans(fragments: Sequence[str | Span], finder: SpanFinder) -> Fragments:
    """Like `extract_spans`, but a new span may enclose existing ones, and is then split around them.

    This is needed because a document's inline codes can occur inside ICU syntax or inside a tag.
    """
    existing_spans = iter(get_spans(fragments))
    text = "".join(fragment if isinstance(fragment, str) else _SPAN_MARKER for fragment in fragments)
    # The same offsets as `text`, but every marker in it stands for a span.
    search_text = "".join(
        fragment.replace(_SPAN_MARKER, "\0") if isinstance(fragment, str) else _SPAN_MARKER for fragment in fragments
    )
    result: Fragments = []
    position = 0
    for fragment in _split_at_spans(search_text, finder):
        parts = (fragment if isinstance(fragment, str) else fragment.text).split(_SPAN_MARKER)
        for index, part in enumerate(parts):
            part_text = text[position : position + len(part)]
            position += len(part)
            if isinstance(fragment, str) or not part_text:
                result.append(part_text)
            elif len(parts) == 1:
                result.append(replace(fragment, text=part_text))
            else:  # Not markup, which may be moved out of the sentence and so be separated from the other parts.
                kind: SpanKind = "break" if fragment.kind == "break" else "value"
                result.append(Span(part_text, kind, opens=fragment.opens if index == 0 else ""))
            if index < len(parts) - 1:
                result.append(next(existing_spans))
                position += 1
    return [fragment for fragment in result if fragment]


def _split_at_spans(text: str, finder: SpanFinder) -> Iterator[str | Span]:
    position = 0
    for start, end, span in finder(text):
        yield from (text[position:start], span)
        position = end
    yield text[position:]


def merge_adjacent_text(fragments: Iterable[str | Span]) -> Fragments:
    """Concatenate consecutive strings and drop empty ones."""
    result: Fragments = []
    for is_text, group in groupby(filter(None, fragments), lambda fragment: isinstance(fragment, str)):
        consecutive_fragments = list(group)
        result += [join_fragments(consecutive_fragments)] if is_text else consecutive_fragments
    return result


def get_spans(fragments: Iterable[str | Span]) -> list[Span]:
    return [fragment for fragment in fragments if isinstance(fragment, Span)]


def join_plain_text(fragments: Iterable[str | Span]) -> str:
    """Join the strings with spaces, omitting the spans."""
    return " ".join(fragment for fragment in fragments if isinstance(fragment, str))


def join_fragments(fragments: Iterable[str | Span]) -> str:
    """Concatenate the strings and each span's `text`."""
    return "".join(fragment if isinstance(fragment, str) else fragment.text for fragment in fragments)


def join_original_text(fragments: Iterable[str | Span]) -> str:
    """Like `join_fragments`, but with each span as it was in the source."""
    return "".join(
        fragment if isinstance(fragment, str) else fragment.original or fragment.text for fragment in fragments
    )


def locate_spans(spans: Sequence[Span], text: str) -> Fragments | None:
    """Split `text` where the texts of `spans` occur. Return None unless each span occurs exactly once."""
    unmatched_spans: defaultdict[str, deque[Span]] = defaultdict(deque)
    for span in spans:
        unmatched_spans[span.text].append(span)
    if not unmatched_spans:
        return [text]
    inside_word = rf"(?<={SPACED_LETTER}){SPACED_LETTER}"
    alternatives = "|".join(map(regex.escape, sorted(unmatched_spans, key=len, reverse=True)))
    fragments: Fragments = []
    for index, part in enumerate(regex.split(rf"(?V1)(?!{inside_word})({alternatives})(?!{inside_word})", text)):
        is_span = index % 2 == 1
        if is_span and not unmatched_spans[part]:
            return None
        fragments.append(unmatched_spans[part].popleft() if is_span else part)
    return None if any(unmatched_spans.values()) else [fragment for fragment in fragments if fragment]
