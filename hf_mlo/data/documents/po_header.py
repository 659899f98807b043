"""Reads a PO file's languages, plural rule and charset from its header, and adds the required fields that it lacks."""

__lazy_modules__ = ["babel.messages.plurals"]

import codecs
import gettext
import re
from collections.abc import Sequence
from typing import NamedTuple

from babel.messages.plurals import PLURALS

from hf_mlo.data.documents.base import format_locale_code
from hf_mlo.data.documents.original_file import Edit, OriginalFile
from hf_mlo.data.readers.po_syntax import POEntry
from hf_mlo.errors import UsageError
from hf_mlo.text.language_labels import get_label_language
from hf_mlo.utils.text_io import BOM

_LOCALE_CODE = re.compile(r"(?!LL\b)[a-zA-Z]{2,3}(?:[-_@.][\w@.-]+)?")  # `LL` is a template's placeholder.
_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*([1-9]\d?)\s*;\s*plural\s*=([^;]+)")
# A field's value in the file's raw text, where it may be wrapped over several quoted strings.
_RAW_FIELD_VALUE = r'(?:[^"\\]|\\[^n]|"\s*")*'
_DEFAULT_PLURAL_RULE = (2, "(n != 1)")
_TESTED_COUNTS = range(1001)  # The values of n that msgfmt checks.


class PluralRule(NamedTuple):
    form_count: int
    singular_form: int
    """The index of the form for n = 1."""
    is_singular_only_for_one: bool


class POHeader:
    """The header entry of a PO file, which may be absent or incomplete.

    Attributes:
        source_lang, target_lang: The languages that the header declares.
        encoding: The encoding to write the filled file in.
        plural_rule: None if the file neither declares nor needs one.
    """

    def __init__(self, original: OriginalFile, entries: Sequence[POEntry], target_lang: str | None) -> None:
        self._original = original
        self._entry = next((entry for entry in entries if entry.is_header), None)
        self._missing_fields: dict[str, str] = {}
        fields = self._entry.parse_header_fields() if self._entry else {}
        self.source_lang = _parse_language(fields.get("X-Source-Language", ""))
        self.target_lang = _parse_language(fields.get("Language", ""))
        if target_lang and not self.target_lang:
            self._missing_fields["Language"] = format_locale_code(target_lang, "_")

        self.encoding = "utf-8" if original.encoding == "ascii" else original.encoding
        if not _has_usable_charset(fields.get("Content-Type", "")):
            charset = self.encoding.upper().replace("ISO8859", "ISO-8859").replace("EUC_", "EUC-")
            self._missing_fields["Content-Type"] = f"text/plain; charset={charset}"

        self.plural_rule = _parse_plural_rule(fields.get("Plural-Forms", ""))
        plural_entries = [entry for entry in entries if "msgid_plural" in entry.strings and not entry.obsolete]
        language = self.target_lang or target_lang
        if not self.plural_rule and (plural_entries or (language and "Plural-Forms" in fields)):
            self._missing_fields["Plural-Forms"] = _build_plural_forms_field(original.path, language, plural_entries)
            self.plural_rule = _parse_plural_rule(self._missing_fields["Plural-Forms"])

    def build_edits(self) -> list[Edit]:
        """Return the edits that set the missing fields, creating the header entry if there is none."""
        text, newline = self._original.text, self._original.newline
        new_lines = {name: f'{newline}"{name}: {value}\\n"' for name, value in self._missing_fields.items()}
        if self._entry is None:
            start = len(BOM) if text.startswith(BOM) else 0
            return [Edit(start, start, f'msgid ""{newline}msgstr ""{"".join(new_lines.values())}{newline * 2}')]
        token_spans = self._entry.spans["msgstr"]
        start, end = token_spans[0][0], token_spans[-1][1]
        edits = []
        for name, value in self._missing_fields.items():
            if match := re.compile(rf'(?:(?<=")|(?<=\\n)){name}:{_RAW_FIELD_VALUE}').search(text, start, end):
                edits.append(Edit(*match.span(), f"{name}: {value}"))
                del new_lines[name]
        unterminated_field = self._entry.strings["msgstr"].rpartition("\n")[2]
        if new_lines and unterminated_field:
            edits.append(Edit(end - 1, end - 1, "\\n"))
        return [*edits, Edit(end, end, "".join(new_lines.values()))]


def _parse_language(value: str) -> str | None:
    return value if _LOCALE_CODE.fullmatch(value) or get_label_language(value) else None


def _has_usable_charset(content_type: str) -> bool:
    """ASCII does not count: it can encode few translations, and an ASCII file is already valid UTF-8."""
    try:
        return codecs.lookup(content_type.partition("charset=")[2].strip("; ")).name != "ascii"
    except (LookupError, ValueError):  # For example, a template's "CHARSET".
        return False


def _parse_plural_rule(field: str) -> PluralRule | None:
    """Return None unless `field` is a valid value of `Plural-Forms`."""
    if not (match := _PLURAL_FORMS.search(field)):
        return None
    try:
        form_by_count = list(map(gettext.c2py(match[2].strip()), _TESTED_COUNTS))
    except (ValueError, ArithmeticError):
        return None
    form_count, singular_form = int(match[1]), form_by_count[1]
    if not set(form_by_count) <= set(range(form_count)):
        return None
    return PluralRule(form_count, singular_form, is_singular_only_for_one=form_by_count.count(singular_form) == 1)


def _build_plural_forms_field(path: str, language: str | None, plural_entries: Sequence[POEntry]) -> str:
    """Return the `Plural-Forms` value for `language`, after checking it against the translated `plural_entries`."""
    if not language:
        raise UsageError(
            f"{path} has plural entries, but declares no language and no Plural-Forms. Pass --target_lang."
        )
    code = format_locale_code(language, "_")
    form_count, expression = PLURALS.get(code) or PLURALS.get(code.partition("_")[0], _DEFAULT_PLURAL_RULE)
    select_form = gettext.c2py(expression)
    # CLDR gives the Romance languages a third form for multiples of a million, which gettext's own tools do not.
    if form_count == 3 and len(set(map(select_form, _TESTED_COUNTS))) == 2:
        form_count, expression = (2, "(n > 1)") if select_form(0) == select_form(1) else _DEFAULT_PLURAL_RULE
    for entry in plural_entries:
        translations = [text for keyword, text in entry.strings.items() if keyword.startswith("msgstr")]
        if all(translations) and len(translations) != form_count:
            raise UsageError(
                f"{path} has no valid Plural-Forms, and the entry at line {entry.line} has {len(translations)} forms "
                f"where {code} has {form_count}. Add the rule that its translations follow to the header."
            )
    return f"nplurals={form_count}; plural={expression};"
