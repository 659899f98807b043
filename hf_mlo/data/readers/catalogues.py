"""Reader for gettext catalogues, as text (PO) or compiled (MO)."""

import gettext
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from hf_mlo.data.file_formats import FileFormat, detect_content_format
from hf_mlo.data.readers.base import NO_TRANSLATION, UNFINISHED, OtherLanguagesError, Pair, ReaderOptions
from hf_mlo.data.readers.messages import MessageChecker
from hf_mlo.data.readers.po_syntax import POEntry, parse_po_entries
from hf_mlo.data.readers.text import read_bytes, read_head, read_text_lines
from hf_mlo.errors import UsageError
from hf_mlo.text.language_labels import get_label_language, is_reversed
from hf_mlo.utils.optional_imports import import_extra

_FORWARD_FLAGS = "`--source_column msgid --target_column msgstr`"
_REVERSE_FLAGS = "`--source_column msgstr --target_column msgid`"


def infer_locale(path: Path) -> str:
    """Return the locale in a path such as `fr_FR/LC_MESSAGES/app.mo` or `fr_FR.po`, or ""."""
    if path.parent.name == "LC_MESSAGES":
        return path.parent.parent.name
    stem = path.name.partition(".")[0]
    return stem if get_label_language(stem) else ""


def read_catalogue(path: Path, options: ReaderOptions) -> Iterator[Pair]:
    entries = _parse_entries(path, options)
    header = next((entry for entry in entries if entry.is_header), POEntry(0))
    metadata = header.parse_header_fields()
    is_swapped = _is_source_in_msgstr(path, metadata, options)
    singular_index, plural_index = _find_plural_indices(metadata)
    checker = MessageChecker()
    for entry in entries:
        if entry is header:
            continue
        keyword_pairs = [("msgid", "msgstr")]
        if "msgid_plural" in entry.strings:
            plural_keyword = f"msgstr[{plural_index}]"
            keyword_pairs = [("msgid", f"msgstr[{singular_index}]"), ("msgid_plural", plural_keyword)]
            if options.codes == "all" and not is_swapped:  # A translation memory is queried for every plural form.
                other_keywords = [key for key in entry.strings if key.startswith("msgstr") and key != plural_keyword]
                keyword_pairs[:0] = [("msgid_plural", keyword) for keyword in other_keywords]
            elif "msgstr[2]" in entry.strings:
                options.add_note("of the plural forms, only those for 1 and for 2 were read")
        for msgid_keyword, msgstr_keyword in keyword_pairs:
            pair = checker.check_pair(_make_pair(entry, msgid_keyword, msgstr_keyword))
            yield pair.swap_sides() if is_swapped else pair
    checker.warn_about_keys(options)


def _make_pair(entry: POEntry, msgid_keyword: str, msgstr_keyword: str) -> Pair:
    translation = entry.strings.get(msgstr_keyword, "")
    if entry.obsolete:
        problem = "obsolete"
    elif not translation:
        problem = NO_TRANSLATION
    else:
        problem = UNFINISHED if "fuzzy" in entry.flags else ""
    return Pair(entry.line, entry.strings[msgid_keyword], (translation,), problem, entry.get_label(msgstr_keyword))


def _parse_entries(path: Path, options: ReaderOptions) -> list[POEntry]:
    try:
        if detect_content_format(read_head(path)) is FileFormat.MO:
            return list(_parse_mo_entries(path, options))
        return list(parse_po_entries(read_text_lines(path, options, declared=True)))
    except UsageError:
        raise
    except (OSError, ValueError, struct.error) as error:
        raise UsageError(
            f"{path} is not a valid gettext catalogue: {error}. Run `msgfmt --check` for details."
        ) from None


def _parse_mo_entries(path: Path, options: ReaderOptions) -> Iterator[POEntry]:
    catalogue = import_extra("polib", "gettext", "Reading MO files").mofile(read_bytes(path))
    options.add_note("the numbers in this report count entries, not lines")
    header_text = "".join(f"{name}: {value}\n" for name, value in catalogue.metadata.items())
    yield POEntry(0, {"msgid": "", "msgstr": header_text})
    for number, entry in enumerate(catalogue, start=1):
        if entry.msgid_plural:
            forms = {f"msgstr[{index}]": text for index, text in entry.msgstr_plural.items()}
            yield POEntry(number, {"msgid": entry.msgid, "msgid_plural": entry.msgid_plural, **forms})
        else:
            yield POEntry(number, {"msgid": entry.msgid, "msgstr": entry.msgstr})


def _is_source_in_msgstr(path: Path, metadata: dict[str, str], options: ReaderOptions) -> bool:
    """Infer the direction. A catalogue rarely declares the language of its msgids, which is usually English."""
    if {options.source_column, options.target_column} == {"msgid", "msgstr"}:
        return options.source_column == "msgstr"
    msgstr_language = metadata.get("Language") or infer_locale(path)
    msgid_language = metadata.get("X-Source-Language")
    requested_languages = (options.source_lang, options.target_lang)
    is_swapped = is_reversed(msgid_language or "en", msgstr_language, *requested_languages)
    if is_swapped is not None:
        if not msgstr_language:
            options.add_note(
                f"no language is declared, so msgid was assumed to be English; to choose the direction, pass "
                f"{_FORWARD_FLAGS} or the reverse"
            )
        return is_swapped

    is_swapped = None if msgid_language else is_reversed("", msgstr_language, *requested_languages)
    if is_swapped is None:
        raise OtherLanguagesError(path, (msgid_language or "en", msgstr_language), options)
    assumed_language = options.target_lang if is_swapped else options.source_lang
    if get_label_language(msgstr_language) != "en":
        raise UsageError(
            f"{path} does not declare the language of its msgids, which is usually English. Check --source_lang and "
            f"--target_lang; if the msgids are in {assumed_language}, pass "
            f"{_REVERSE_FLAGS if is_swapped else _FORWARD_FLAGS}."
        )
    options.add_note(f"the translations are English, so msgid was assumed to be {assumed_language}")
    return is_swapped


def _find_plural_indices(metadata: dict[str, str]) -> tuple[int, int]:
    """Return the indices of the plural forms for 1 and for 2. They are not always 0 and 1: Arabic starts with zero."""
    rule = re.search(r"\bplural\s*=([^;]+)", metadata.get("Plural-Forms", ""))
    try:
        get_form_index = gettext.c2py(rule[1].strip() if rule else "n != 1")
        return get_form_index(1), get_form_index(2)
    except (ValueError, ArithmeticError):  # For example, a template's "plural=EXPRESSION".
        return 0, 1
