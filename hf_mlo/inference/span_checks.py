"""Checks that a translation preserves its source's spans in a form that a program or a browser can still use."""

from collections import Counter
from itertools import pairwise

import regex

from hf_mlo.text.spans import (
    Fragments,
    Span,
    extract_spans,
    find_placeholders,
    get_spans,
    join_fragments,
    join_plain_text,
)

# For each character that delimits placeholders, a similar one that does not.
_SUBSTITUTES = dict(zip("%{}<>$", "％()‹›＄", strict=True))
_TRAILING_APOSTROPHE = regex.compile(r"(?<=\p{L})'\Z")


def find_reserved_characters(source: Fragments) -> str:
    """Return the delimiters that `source` uses only in placeholders.

    The model may not add these: an extra `%` would break a printf string.
    """
    fragments = extract_spans([join_fragments(source)], find_placeholders)
    delimiters = "".join(span.text[0] + span.text[-1] for span in get_spans(fragments))
    words = join_plain_text(fragments)
    return "".join(character for character in _SUBSTITUTES if character in delimiters and character not in words)


def are_spans_intact(source: Fragments, translation: Fragments, reserved_characters: str) -> bool:
    """Return True if the order and nesting of the spans is valid, and `translation` adds no placeholder.

    `translation` must already contain each span of `source` exactly once.
    """
    source_spans, translation_spans = get_spans(source), get_spans(translation)
    return (
        [span for span in source_spans if span.in_order] == [span for span in translation_spans if span.in_order]
        and _find_parent_tags(source_spans) == _find_parent_tags(translation_spans)
        and _find_empty_tag_pairs(translation) <= _find_empty_tag_pairs(source)
        and count_placeholders(join_fragments(source)) == count_placeholders(join_fragments(translation))
        and not any(character in join_plain_text(translation) for character in reserved_characters)
        and bool(join_plain_text(translation).strip())
    )


def count_placeholders(text: str) -> Counter[str]:
    """Count each placeholder in `text`, ignoring those that are only whitespace."""
    return Counter(span.text for _, _, span in find_placeholders(text) if span.text.strip())


def remove_spurious_placeholders(hypothesis: str, source: str, reserved_characters: str) -> str:
    """Remove the placeholders that `source` lacks, and substitute each of the `reserved_characters`."""
    fragments = extract_spans([hypothesis], find_placeholders)
    text = join_fragments(fragment for fragment in fragments if isinstance(fragment, str) or fragment.text in source)
    return text.translate({ord(character): _SUBSTITUTES[character] for character in reserved_characters}).strip()


def replace_apostrophes_before_braces(fragments: Fragments) -> Fragments:
    """Replace `'` by `’` in `l'{name}`: in ICU and Java formats it starts a quotation, which disables placeholders."""
    return [
        _TRAILING_APOSTROPHE.sub("’", fragment)
        if isinstance(fragment, str) and join_fragments([next_fragment]).startswith("{")
        else fragment
        for fragment, next_fragment in pairwise([*fragments, ""])
    ]


def _find_parent_tags(spans: list[Span]) -> dict[Span, Span | None]:
    """Map each tag to the innermost tag that is open before it.

    An unpaired tag stays on the stack, so that moving another tag across it changes the result.
    """
    open_tags: list[Span] = []
    parents: dict[Span, Span | None] = {}
    for span in spans:
        if span.opens or span.closes:
            parents[span] = open_tags[-1] if open_tags else None
            if span.closes and open_tags and open_tags[-1].opens == span.closes:
                open_tags.pop()
            else:
                open_tags.append(span)
    return parents


def _find_empty_tag_pairs(fragments: Fragments) -> set[str]:
    """Return the names of the tag pairs that enclose nothing but whitespace."""
    visible_fragments = [fragment for fragment in fragments if isinstance(fragment, Span) or fragment.strip()]
    return {
        first.opens
        for first, second in pairwise(visible_fragments)
        if isinstance(first, Span) and isinstance(second, Span) and first.opens and first.opens == second.closes
    }
