"""The content of one side of a segment: text, and the inline codes of the original document."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from lxml import etree

from hf_mlo.data.readers.base import InlineCodeMode
from hf_mlo.text.spans import extract_spans, find_placeholders

type Element = etree._Element

# These contain the original document's markup, or nothing. Any other inline element contains text.
_CODE_ELEMENTS = frozenset(("bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec", "sm", "em"))
_BREAK_TYPE = re.compile(r"(?:\w+:|x-(?:html-)?)?(?:lb|pb|cb|br|tab|line-?break)", re.IGNORECASE)
# Markup for white space in HTML, Word, OpenDocument, memoQ, RTF and software strings.
_BREAK_MARKUP = re.compile(
    r"""</?(?:\w+:)?(?:br|cr|hr|p|div|li|td|tab|line-?break|(?:soft|hard)-?return)(?=[\s/>])
    | <mq:\w+\s[^>]*\bval="(?:\s|\\[nrt]|&\#(?:9|10|13|x[9ad]);|&lt;br\W*&gt;)+"
    | \\(?:line|par|page|tab)\b
    | \A(?:\s|\\[nrt]|&nbsp;)+\Z""",
    re.IGNORECASE | re.VERBOSE,
)
# Phrase writes its codes as text: {1>bold<1}, {2}, and {j} where two segments were joined.
_PHRASE_CODE = re.compile(r"(\{(?:\d+|[biu_^]+)>|<(?:\d+|[biu_^]+)\}|\{(?:\d+|j)\})")


class InlineCode(NamedTuple):
    """A placeholder, a break, or one end of a span of formatting."""

    node: Element | str
    """The XML element, or the text of a Phrase code."""
    end: Literal["opening", "closing", ""] = ""
    """Which of the element's two tags this is, if the element encloses text."""
    markup: str = ""
    """The original document's markup for this code, if the file provides it."""
    equivalent: str = ""
    """The plain-text equivalent, if the file provides one."""
    is_break: bool = False


type Content = list[str | InlineCode]


def iterate_content(element: Element, markup: Mapping[str, str]) -> Iterator[str | InlineCode]:
    """Yield text and codes in order, with tracked changes accepted. `markup` maps code ids to original markup."""
    yield element.text or ""
    for child in element:
        name = get_local_name(child)
        if name == "cp":
            yield _decode_code_point(child.get("hex", ""))
        elif name in _CODE_ELEMENTS:
            yield _parse_code(child, markup)
        elif isinstance(child.tag, str) and not _is_deleted(child):
            yield InlineCode(child, "opening")
            yield from iterate_content(child, markup)
            yield InlineCode(child, "closing")
        yield child.tail or ""


def parse_phrase_codes(content: Content, markup: Mapping[str, str]) -> Iterator[str | InlineCode]:
    """Yield `content`, with the codes that Phrase writes as text converted to `InlineCode`."""
    for item in content:
        if isinstance(item, InlineCode):
            yield item
            continue
        for index, fragment in enumerate(_PHRASE_CODE.split(item)):
            name = fragment.strip("{<>}")
            # A {1} that the unit does not define is a placeholder of the software string.
            if index % 2 == 0 or (name not in markup and fragment.strip("{}").isdigit()):
                yield fragment
            else:
                original_markup = markup.get(name, "")
                yield InlineCode(
                    fragment,
                    markup=original_markup,
                    is_break=name == "j" or bool(_BREAK_MARKUP.search(original_markup)),
                )


def extract_plain_text(content: Iterable[str | InlineCode]) -> str:
    """Return the text without its codes. A break becomes a space, unless it is adjacent to one."""
    fragments: list[str] = []
    after_break = False
    for item in content:
        text = item if isinstance(item, str) else item.equivalent
        if text:
            if after_break and fragments and not (fragments[-1][-1].isspace() or text[0].isspace()):
                fragments.append(" ")
            fragments.append(text)
            after_break = False
        elif isinstance(item, InlineCode) and item.is_break:
            after_break = True
    return "".join(fragments)


def render_codes(content: Content, codes: InlineCodeMode) -> Iterator[str | InlineCode]:
    """Convert the codes that `codes` selects to text: their markup if `Translator` would mask it, else a tag."""
    for item in content:
        if isinstance(item, str) or item.equivalent:
            yield item
            continue
        element = item.node
        name = "" if isinstance(element, str) else get_local_name(element)
        is_phrase_placeholder = isinstance(element, str) and element.strip("{}").isdigit()
        is_placeholder = (is_phrase_placeholder or name in ("ph", "x")) and not item.is_break
        markup = extract_spans([item.markup], find_placeholders)
        if not (is_placeholder or codes == "all") or name in ("mrk", "sm", "em"):
            yield item
        elif markup and not any(isinstance(fragment, str) for fragment in markup):
            yield item.markup
        elif isinstance(element, str):
            yield element if is_placeholder else item
        elif item.is_break or (item.markup and codes != "all"):  # For example, a picture or a footnote.
            yield item
        else:
            is_closing = item.end == "closing" or name in ("ept", "ex", "ec")
            yield _format_tag(element, is_placeholder, is_closing)


def _format_tag(element: Element, is_placeholder: bool, is_closing: bool) -> str:
    code_id = next(filter(None, map(element.get, ("rid", "startRef", "i", "x", "id"))), "")
    label = re.sub(r"\W", "", code_id)
    if is_placeholder:
        return f"<x{label}/>"
    return f"</g{label}>" if is_closing else f"<g{label}>"


def get_local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def _parse_code(element: Element, markup: Mapping[str, str]) -> InlineCode:
    markup_id = element.get("id" if get_local_name(element) == "x" else "dataRef", "")
    original_markup = element.text or markup.get(markup_id, "")
    is_break = any(_BREAK_TYPE.fullmatch(element.get(name, "")) for name in ("type", "ctype", "subType"))
    return InlineCode(
        element,
        markup=original_markup,
        equivalent=element.get("equiv-text") or element.get("equiv") or "",
        is_break=is_break or bool(_BREAK_MARKUP.search(original_markup)),
    )


def _is_deleted(element: Element) -> bool:
    """Trados marks a tracked deletion with `x-sdl-deleted` or `x-sdl-feedback-deleted`, and memoQ with a `tctype`."""
    change_type = element.get("mtype") or element.get("type") or ""
    return change_type.endswith("deleted") or element.get("{MQXliff}tctype") == "del"


def _decode_code_point(digits: str) -> str:
    try:
        return chr(int(digits, 16)).encode().decode()
    except (ValueError, OverflowError):
        return "\N{REPLACEMENT CHARACTER}"
