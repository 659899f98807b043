"""Writing pairs in each corpus format, and reading them back."""

import csv
import gzip
import json
from xml.sax.saxutils import escape

import polib
import pyarrow as pa
from pyarrow import parquet

from hf_mlo.data.arguments import DataArguments
from hf_mlo.data.cleaning import CleaningRules, iterate_training_pairs
from hf_mlo.data.corpus import open_corpus
from hf_mlo.data.readers.base import WARNING_PREFIX
from hf_mlo.data.report import CorpusStatistics, format_report

PAIRS = [
    ("Ein Hund läuft.", "A dog runs."),
    ('Ja, er sagte "Hallo".', 'Yes, he said "hello".'),
    ("Größe; 5 < 6 & mehr", "Size; 5 < 6 & more"),
]


def write_file(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path


class CorpusResult:
    """The training pairs of a corpus, the `(line, reason)` of each dropped entry, the report and the warnings."""

    def __init__(self, corpus, source_lang="de", target_lang="en", **flags):
        args = DataArguments(source_lang=source_lang, target_lang=target_lang, **flags)
        opened_corpus, statistics = open_corpus(str(corpus), args.get_reader_options()), CorpusStatistics()
        self.dropped = []
        retained_pairs = iterate_training_pairs(
            opened_corpus,
            CleaningRules.from_arguments(args),
            statistics,
            lambda reason, _, pair: self.dropped.append((pair.line, reason)),
        )
        self.pairs = [(pair.source, pair.targets[0]) for pair in retained_pairs]
        self.report = format_report("Corpus", opened_corpus, statistics)
        self.warnings = " ".join(note for _, note in statistics.notes if note.startswith(WARNING_PREFIX))


def read_pairs(corpus, *languages, **flags):
    return CorpusResult(corpus, *languages, **flags).pairs


def read_entries(corpus, source_lang="de", target_lang="en", **flags):
    """Return each source with all its references, before any cleaning."""
    options = DataArguments(source_lang=source_lang, target_lang=target_lang, **flags).get_reader_options()
    return [(pair.source, *pair.targets) for _, pair in open_corpus(str(corpus), options)]


def write_parallel_text(directory, pairs, name="corpus"):
    for side, language in enumerate(("de", "en")):
        write_file(directory / f"{name}.{language}", "".join(f"{pair[side]}\n" for pair in pairs))
    return directory / name


def write_gzipped_text(directory, pairs):
    for side, language in enumerate(("de", "en")):
        write_file(
            directory / f"c.{language}.gz", gzip.compress("".join(f"{pair[side]}\r\n" for pair in pairs).encode())
        )
    return directory / "c.{lang}.gz"


def write_talks(directory, pairs):
    for side, language in enumerate(("de", "en")):
        lines = ["<url>http://example.org</url>", *["<title>A talk</title>"] * side, "<transcript>Start"]
        write_file(directory / f"train.tags.{language}", "\n".join([*lines, *(pair[side] for pair in pairs), ""]))
    return directory / "train.tags"


def write_raw_tsv(directory, pairs):
    rows = [("id", "en", "de"), *((f"row {number}", target, source) for number, (source, target) in enumerate(pairs))]
    return write_file(directory / "c.tsv", "".join("\t".join(row) + "\n" for row in rows))


def write_spreadsheet(directory, pairs, delimiter=",", name="c.csv"):
    with (directory / name).open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("de", "en"), *pairs])
    return directory / name


def write_semicolon_csv(directory, pairs):
    return write_spreadsheet(directory, pairs, ";")


def write_json_lines(directory, pairs):
    records = ({"translation": {"de": source, "en": target}} for source, target in pairs)
    return write_file(
        directory / "c.jsonl", "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    )


def write_json_array(directory, pairs):
    return write_file(
        directory / "c.json", json.dumps([{"en": target, "de": source} for source, target in pairs], indent=1)
    )


def write_parquet(directory, pairs):
    table = pa.table({"translation": [{"de": source, "en": target} for source, target in pairs]})
    parquet.write_table(table, directory / "c.parquet", row_group_size=2)
    return directory / "c.parquet"


def make_tmx(units, doctype=""):
    body = "".join(
        "<tu>" + "".join(f'<tuv xml:lang="{label}"><seg>{text}</seg></tuv>' for label, text in unit) + "</tu>\n"
        for unit in units
    )
    return f'<?xml version="1.0"?>{doctype}<tmx version="1.4"><header srclang="en-US"/><body>\n{body}</body></tmx>'


def write_tmx(directory, pairs):
    units = [[("EN-us", escape(target)), ("fr", "autre"), ("de-DE", escape(source))] for source, target in pairs]
    return write_file(directory / "c.tmx", make_tmx(units), "utf-16")


def write_xliff(directory, pairs):
    units = "".join(
        f'<trans-unit id="{number}"><source>{escape(target)}</source><target>{escape(source)}</target></trans-unit>\n'
        for number, (source, target) in enumerate(pairs)
    )
    start = '<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2"><file source-language="en" target-language="de">'
    return write_file(directory / "c.xlf", f"{start}<body>{units}</body></file></xliff>")


def format_segments(pairs, side):
    """Return `<seg>` lines. The targets are in reverse order, so that only their ids can align them."""
    lines = [f'<seg id="{number}"> {escape(pair[side])} </seg>\n' for number, pair in enumerate(pairs, start=1)]
    return "".join(reversed(lines) if side else lines)


def write_sgml(directory, pairs):
    write_file(
        directory / "c-src.de.sgm",
        f'<srcset srclang="any">\n<doc docid="a">\n{format_segments(pairs, 0)}</doc>\n</srcset>',
    )
    write_file(
        directory / "c-ref.en.sgm",
        f'<refset trglang="en">\n<DOC docid="a">\n{format_segments(pairs, 1)}</DOC>\n</refset>',
    )
    return directory / "c"


def write_wmt_xml(directory, pairs):
    source = f'<src lang="de"><p>{format_segments(pairs, 0)}</p></src>'
    reference = f'<ref lang="en"><p>{format_segments(pairs, 1)}</p></ref>'
    return write_file(directory / "c.xml", f'<dataset><doc id="a">{source}{reference}</doc></dataset>')


def make_catalogue(pairs, language="de"):
    messages = polib.POFile(wrapwidth=0)
    messages.metadata = {"Language": language, "Content-Type": "text/plain; charset=UTF-8"}
    for number, (source, target) in enumerate(pairs):
        messages.append(polib.POEntry(msgctxt=f"{number:04}", msgid=target, msgstr=source))
    return messages


def write_po(directory, pairs):
    def quote_string(text):
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    body = "".join(
        f'\nmsgctxt "{number}"\nmsgid {quote_string(target)}\nmsgstr {quote_string(source)}\n'
        for number, (source, target) in enumerate(pairs)
    )
    return write_file(directory / "c.po", f'msgid ""\nmsgstr "Language: de\\n"\n{body}')


def write_mo(directory, pairs):
    return write_file(directory / "c.mo", make_catalogue(pairs).to_binary())
