"""Fills the untranslated entries of a PO or POT file."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, override

from hf_mlo.data.documents.base import (
    Document,
    UnfillableError,
    UntranslatedSegment,
    format_summary,
    validate_translation,
)
from hf_mlo.data.documents.original_file import Edit, OriginalFile, apply_edits
from hf_mlo.data.documents.po_formats import (
    can_use_singular,
    escape_translation,
    extract_directives,
    get_format_syntaxes,
)
from hf_mlo.data.documents.po_header import POHeader
from hf_mlo.data.readers.messages import is_message
from hf_mlo.data.readers.po_syntax import POEntry, parse_po_entries
from hf_mlo.errors import UsageError
from hf_mlo.text.spans import Fragments, LabelledFragments, join_fragments
from hf_mlo.utils.text_io import BOM

_LINE_WIDTH = 79  # gettext's default.
_ESCAPES = str.maketrans(
    {chr(code): f"\\{code:03o}" for code in range(32)}
    | {character: f"\\{letter}" for character, letter in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)}
)


class _PendingEntry(NamedTuple):
    """An entry to fill. The dictionaries' keys are the keywords that lack a translation, such as `msgstr[1]`."""

    entry: POEntry
    sources: dict[str, str]
    segments: dict[str, UntranslatedSegment]
    """Plural forms with the same source are separate segments, since a memory may translate them differently."""


class PODocument(Document):
    def __init__(self, original: OriginalFile, target_lang: str | None) -> None:
        try:
            entries = list(parse_po_entries(original.text.split(original.newline[-1])))
        except ValueError as error:
            raise UsageError(
                f"{original.path} is not a valid gettext catalogue: {error}. Run `msgfmt --check` for details."
            ) from None
        self._original, self._header = original, POHeader(original, entries, target_lang)
        self.source_lang, self.target_lang = self._header.source_lang, self._header.target_lang
        self._pending_entries: list[_PendingEntry] = []
        skip_counts: Counter[str] = Counter()
        for entry in entries:
            if entry.is_header:
                continue
            if reason := self._get_skip_reason(entry):
                skip_counts[reason] += 1
            else:
                self._pending_entries.append(self._build_pending_entry(entry))
        self.untranslated_segments = [
            segment for pending in self._pending_entries for segment in pending.segments.values()
        ]
        self.summary = format_summary("entries", len(self._pending_entries), skip_counts)
        self.unfilled_entries = []

    @override
    def fill_segments(self, translations: Sequence[Fragments | None]) -> bytes:
        translations_by_id = dict(zip(map(id, self.untranslated_segments), translations, strict=True))
        edits: list[Edit] = []
        self.unfilled_entries = []
        for entry, sources, segments in self._pending_entries:
            texts = {}
            try:
                for keyword, segment in segments.items():
                    translation = validate_translation(translations_by_id[id(segment)], segment)
                    texts[keyword] = self._build_msgstr(translation, sources[keyword], entry)
            except UnfillableError as error:
                self.unfilled_entries.append((entry.line, str(error)))
                continue
            edits += self._mark_fuzzy(entry)
            edits += self._write_msgstrs(entry, texts)
        if edits:
            # The header's edits go first, since a new header may have the same offset as the first entry's flag.
            edits = self._header.build_edits() + edits
        return apply_edits(self._original.text, edits).encode(self._header.encoding)

    def _list_required_keywords(self, entry: POEntry) -> list[str]:
        plural_rule = self._header.plural_rule
        if plural_rule and "msgid_plural" in entry.strings:
            return [f"msgstr[{form}]" for form in range(plural_rule.form_count)]
        return ["msgstr"]

    def _get_skip_reason(self, entry: POEntry) -> str | None:
        """Return why `entry` is not filled, or None if it is."""
        if entry.obsolete:
            return "obsolete"
        has_translation = any(text for keyword, text in entry.strings.items() if keyword.startswith("msgstr"))
        if has_translation and "fuzzy" in entry.flags:
            return "fuzzy"
        # An absent plural form does not count as empty: programs use such an entry, but would ignore a fuzzy one.
        if has_translation and "" not in map(entry.strings.get, self._list_required_keywords(entry)):
            return "translated"
        return None if entry.strings["msgid"] and is_message(entry.strings["msgid"]) else "not messages"

    def _build_pending_entry(self, entry: POEntry) -> _PendingEntry:
        syntaxes, rule = get_format_syntaxes(entry.flags), self._header.plural_rule
        singular = entry.strings["msgid"]
        plural = entry.strings.get("msgid_plural") or singular
        sources = dict.fromkeys(self._list_required_keywords(entry), plural)
        if (
            rule
            and rule.form_count > 1
            and "msgid_plural" in entry.strings
            and can_use_singular(singular, plural, syntaxes, is_only_for_one=rule.is_singular_only_for_one)
        ):
            sources[f"msgstr[{rule.singular_form}]"] = singular
        sources = {keyword: source for keyword, source in sources.items() if not entry.strings.get(keyword)}
        segments = {}
        for keyword, source in sources.items():
            fragments = LabelledFragments(extract_directives(source, syntaxes), entry.get_label(keyword))
            segments[keyword] = UntranslatedSegment(entry.line, fragments)
        return _PendingEntry(entry, sources, segments)

    def _build_msgstr(self, translation: Fragments, source: str, entry: POEntry) -> str:
        """Return `translation` as text that `msgfmt` accepts, or raise an `UnfillableError`."""
        if not source.strip():
            return source
        # msgfmt requires that the source and the translation both start with a newline or neither; likewise the end.
        leading_newlines = source[: len(source) - len(source.lstrip("\n"))]
        trailing_newlines = source[len(source.rstrip("\n")) :]
        text = leading_newlines + join_fragments(translation).strip("\n") + trailing_newlines
        if reserved := re.search("[\0\4]", text):
            raise UnfillableError(f"the translation has U+{ord(reserved[0]):04X}, which gettext reserves")
        try:
            text.encode(self._header.encoding)
        except UnicodeEncodeError as error:
            raise UnfillableError(
                f"the file's charset, {self._header.encoding}, lacks {text[error.start]!r}; "
                "convert it with `msgconv --to-code=UTF-8`"
            ) from None
        return escape_translation(text, source, get_format_syntaxes(entry.flags))

    def _mark_fuzzy(self, entry: POEntry) -> Iterator[Edit]:
        if "fuzzy" in entry.flags:
            return
        text, newline = self._original.text, self._original.newline
        # If there are several lines of flags, msgfmt may read only the last.
        if flag_offsets := [start for start, _ in entry.spans.get("flags", []) if not text.startswith("#=", start)]:
            offset = flag_offsets[-1] + len("#,")
            yield Edit(offset, offset, " fuzzy,")
            return
        # Flags precede the `#|` comments, which hold the previous source, and the first keyword.
        comment_offsets = [start for start, _ in entry.spans.get("comment", []) if text.startswith("#|", start)]
        first_keyword = next(iter(entry.strings))
        offset = min([*comment_offsets, entry.spans[first_keyword][0][0]])
        line_prefix = text[text.rfind(newline[-1], 0, offset) + 1 : offset].lstrip(BOM)
        if line_prefix.strip():
            yield Edit(offset, offset, f"{newline}#, fuzzy{newline}")
        else:
            yield Edit(offset, offset, f"#, fuzzy{newline}{line_prefix}")

    def _write_msgstrs(self, entry: POEntry, texts: dict[str, str]) -> Iterator[Edit]:
        """Write each text under its keyword. A template has two plural forms, so forms may be added or removed."""
        newline, required_keywords, end = self._original.newline, self._list_required_keywords(entry), 0
        quoted_texts = {keyword: newline.join(_quote_string(text, keyword, entry)) for keyword, text in texts.items()}
        for keyword in entry.strings:
            token_spans, previous_end = entry.spans[keyword], end
            keyword_end, end = token_spans[0][1], token_spans[-1][1]
            if keyword in texts:
                yield Edit(keyword_end, end, f" {quoted_texts[keyword]}")
            elif keyword.startswith("msgstr") and keyword not in required_keywords and not entry.strings[keyword]:
                yield Edit(previous_end, end, "")
        for keyword, quoted_text in quoted_texts.items():
            if keyword not in entry.strings:
                yield Edit(end, end, f"{newline}{keyword} {quoted_text}")


def _quote_string(text: str, keyword: str, entry: POEntry) -> list[str]:
    """Return `text` as escaped, quoted lines, wrapped as gettext wraps them."""
    lines = [line.translate(_ESCAPES) for line in re.findall(r".*\n|.+", text)]
    should_wrap = "no-wrap" not in entry.flags
    if len(lines) == 1 and not (should_wrap and len(f'{keyword} "{lines[0]}"') > _LINE_WIDTH):
        return [f'"{lines[0]}"']
    if should_wrap:
        wrapper = textwrap.TextWrapper(_LINE_WIDTH - 2, drop_whitespace=False, break_long_words=False)
        lines = [wrapped_line for line in lines for wrapped_line in wrapper.wrap(line)]
    return [f'"{line}"' for line in ("", *lines)]
