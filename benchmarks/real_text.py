"""Clears the translations of a real PO file, refills it with `hf-mlo translate`, and counts the preserved placeholders.

    python benchmarks/real_text.py path/to/django/conf/locale/fr/LC_MESSAGES/django.po

It needs polib and gettext's msgfmt. Its patterns are independent of those in hf_mlo, so they can reveal mistakes there.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import polib
from sacrebleu import corpus_chrf

from hf_mlo import Translator

PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[-#0-9.]*[a-zA-Z%]|\{[^{}]*\}|</?[a-zA-Z][^<>]*>")
# English to French. Without the glossary, a model would choose a different translation for most of these.
GLOSSARY = {
    "field": "rubrique",
    "file": "document",
    "value": "donnée",
    "number": "numéro",
    "date": "échéance",
    "address": "coordonnée",
    "form": "questionnaire",
    "page": "écran",
    "user": "abonné",
    "password": "code secret",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalogue", type=Path, help="a translated PO file, English to French")
    parser.add_argument("--model", default="google-t5/t5-small")
    args = parser.parse_args()
    references = [entry for entry in polib.pofile(args.catalogue) if not entry.obsolete]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        _clear_translations(args.catalogue).save(str(directory / "todo.po"))
        (directory / "terms.tsv").write_text("".join(f"{word}\t{term}\n" for word, term in GLOSSARY.items()), "utf-8")
        default_entries = _translate_catalogue(args.model, directory, "default.po")
        glossary_entries = _translate_catalogue(
            args.model, directory, "terms.po", "--glossary", str(directory / "terms.tsv")
        )
    print(f"Entries filled: {sum(bool(_get_singular(entry)) for entry in default_entries)} of {len(default_entries)}")

    sources = [entry.msgid_plural or entry.msgid for entry in references]
    rows = [row for row, text in enumerate(sources) if PLACEHOLDER.search(text) and _get_plural(references[row])]
    systems = {
        "the model alone": _translate_without_masking(args.model, [sources[row] for row in rows]),
        "translate": [_get_plural(default_entries[row]) for row in rows],
    }
    for title, texts in systems.items():
        intact_count = sum(
            _count_placeholders(sources[row]) == _count_placeholders(text)
            for row, text in zip(rows, texts, strict=True)
        )
        chrf = corpus_chrf(texts, [[_get_plural(references[row]) for row in rows]]).score
        print(f"{title}: placeholders intact in {intact_count} of {len(rows)} strings, chrF {chrf:.1f}")

    expected_terms = [
        (term, _get_plural(entry).lower())
        for source, entry in zip(sources, glossary_entries, strict=True)
        for word, term in GLOSSARY.items()
        if re.search(rf"(?i)\b{word}\b", PLACEHOLDER.sub(" ", source))
    ]
    print(f"Glossary terms used: {sum(term in text for term, text in expected_terms)} of {len(expected_terms)}")


def _clear_translations(path: Path) -> polib.POFile:
    catalogue = polib.pofile(path)
    for entry in catalogue:
        entry.msgstr, entry.msgstr_plural = "", dict.fromkeys(entry.msgstr_plural, "")
    return catalogue


def _translate_catalogue(model: str, directory: Path, name: str, *flags: str) -> list[polib.POEntry]:
    """Translate todo.po to the file `name`, validate that with msgfmt, and return its entries."""
    file_flags = ["--input", str(directory / "todo.po"), "--output", str(directory / name)]
    subprocess.run([sys.executable, "-m", "hf_mlo", "translate", model, *file_flags, *flags], check=True)
    subprocess.run(
        ["msgfmt", "--check-format", "--use-fuzzy", "-o", directory / "done.mo", directory / name], check=True
    )
    print(f"msgfmt accepts {name}.")
    return [entry for entry in polib.pofile(directory / name) if not entry.obsolete]


def _translate_without_masking(model: str, texts: list[str]) -> list[str]:
    """Translate with the engine directly, which bypasses the masking of placeholders."""
    engine = Translator.from_pretrained(model, source_lang="en", target_lang="fr")._engine
    return [output.texts[0] for output in engine.translate(texts, engine.resolve_settings(1), 1, 64)]


def _get_singular(entry: polib.POEntry) -> str:
    return entry.msgstr_plural[0] if entry.msgid_plural else entry.msgstr


def _get_plural(entry: polib.POEntry) -> str:
    """Return the plural translation, or the only translation of an entry that has no plural."""
    return entry.msgstr_plural[1] if entry.msgid_plural else entry.msgstr


def _count_placeholders(text: str) -> Counter[str]:
    return Counter(PLACEHOLDER.findall(text))


if __name__ == "__main__":
    main()
