"""A parser for the PO grammar that `msgfmt` accepts. polib supports only the most common layout."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""[\s\0\ufeff]+
    | (?P<obsolete>\#~(?!\|))
    | \#[,=!](?P<flags>.*)
    | (?P<comment>\#.*)
    | "(?P<string>(?:[^"\\]|\\.)*+)"
    | (?P<keyword>msgctxt|msgid_plural|msgid|msgstr(?:\s*\[\s*\d+\s*\])?|domain)
    | (?P<stray>.+)""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r'\\(?:([0-7]{1,3})|x([0-9a-fA-F]+)|([abfnrtv\\"]))')
_CONTROL_CHARACTERS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_KEYWORD_SEQUENCE = re.compile(r"(msgctxt )?msgid (msgstr|msgid_plural( msgstr\[\d+\])+)")
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")

type TextSpan = tuple[int, int]
"""Start and end offsets in the text, counting each line ending as one character."""


@dataclass
class POEntry:
    line: int
    """The first line of the entry, including its comments."""
    strings: dict[str, str] = field(default_factory=dict)
    """The decoded text of each keyword, such as `msgid` or `msgstr[1]`."""
    flags: set[str] = field(default_factory=set)
    obsolete: bool = False
    spans: dict[str, list[TextSpan]] = field(default_factory=dict)
    """The spans of each keyword and of its strings. The keys "flags" and "comment" have the spans of those lines."""

    @property
    def is_header(self) -> bool:
        return not (self.strings["msgid"] or "msgctxt" in self.strings or self.obsolete)

    def parse_header_fields(self) -> dict[str, str]:
        fields = (line.partition(":") for line in self.strings.get("msgstr", "").split("\n"))
        return {name.strip(): value.strip() for name, _, value in fields}

    def get_label(self, keyword: str) -> str:
        """Return `Pair.label` for the translation under `keyword`: "" if the entry has no context and no plural."""
        return self.strings.get("msgctxt", "") + keyword.removeprefix("msgstr")


def parse_po_entries(lines: Iterable[str]) -> Iterator[POEntry]:
    """Yield each entry, including the header. A syntax error raises a `ValueError` that names the line."""
    charset = "utf-8"
    for entry in _group_tokens(lines):
        if list(entry.strings) in ([], ["domain"]):
            continue
        if not _KEYWORD_SEQUENCE.fullmatch(" ".join(entry.strings)):
            raise ValueError(f"the entry at line {entry.line} is incomplete, with only {', '.join(entry.strings)}")
        if not entry.strings["msgid"]:
            declaration = re.search(r"charset=(?!CHARSET)([\w-]+)", entry.strings.get("msgstr", ""))
            charset = declaration[1] if declaration else charset
        for keyword, text in entry.strings.items():
            try:
                if _ESCAPED_BYTE.search(text):
                    entry.strings[keyword] = text.encode(charset, "surrogateescape").decode(charset)
            except (UnicodeError, LookupError):
                raise ValueError(f"the entry at line {entry.line} has escapes that are not {charset}") from None
        yield entry


def _group_tokens(lines: Iterable[str]) -> Iterator[POEntry]:
    entry, keyword, obsolete_line = POEntry(0), "", 0
    for number, kind, text, span in _tokenize(lines):
        # Whatever follows a translation's strings starts the next entry, unless it is another plural form.
        continues_entry = kind in ("string", "obsolete") or (kind == "keyword" and text.startswith("msgstr"))
        if keyword.startswith(("msgstr", "domain")) and not continues_entry:
            yield entry
            entry, keyword = POEntry(0), ""
        entry.line = entry.line or number
        if kind == "obsolete":
            obsolete_line = number
        elif kind == "flags":
            entry.flags.update(text.replace(",", " ").split())
        elif kind == "keyword" and (keyword := "".join(text.split())) not in entry.strings:
            entry.strings[keyword], entry.obsolete = "", obsolete_line == number
        elif kind == "string" and keyword:
            entry.strings[keyword] += _ESCAPE.sub(_decode_escape, text)
        elif kind != "comment":
            raise ValueError(f"line {number} has an unexpected {text[:40]!r}, or unbalanced quotation marks")
        entry.spans.setdefault(keyword if kind in ("keyword", "string") else kind, []).append(span)
    yield entry


def _tokenize(lines: Iterable[str]) -> Iterator[tuple[int, str, str, TextSpan]]:
    numbered_lines, offset = enumerate(lines, start=1), 0
    for number, line in numbered_lines:
        join_offsets = []  # Each continuation removes two characters: the backslash and the line ending.
        while line.endswith("\\") and not line.startswith("#"):
            join_offsets.append(len(line) - 1)
            line = line[:-1] + next(numbered_lines, (0, ""))[1]
        for token in _TOKEN.finditer(line):
            if token.lastgroup:
                start, end = token.span()
                span = (
                    offset + start + 2 * bisect_right(join_offsets, start),
                    offset + end + 2 * bisect_left(join_offsets, end),
                )
                yield number, token.lastgroup, token[token.lastgroup], span
        offset += len(line) + 2 * len(join_offsets) + 1


def _decode_escape(escape: re.Match[str]) -> str:
    octal, hexadecimal, letter = escape.groups()
    if letter:
        return _CONTROL_CHARACTERS.get(letter, letter)
    # A numeric escape is one byte of a character, so it is stored as a surrogate until the string is complete.
    byte = (int(octal, 8) if octal else int(hexadecimal, 16)) % 256
    return bytes([byte]).decode("ascii", "surrogateescape")
