import gzip
import json
import os
import sys

import pytest

from hf_mlo.cli import main
from hf_mlo.data.aligned_files import ScoringFiles, read_aligned_files
from hf_mlo.errors import UsageError
from tests.helpers.corpus_files import PAIRS, make_tmx, write_file, write_parquet

DOG = '<doc docid="a">\n<seg id="1">A dog &amp; a cat.</seg>\n</doc>\n'
BIRD = '<doc docid="b">\n<seg id="1">A bird.</seg>\n</doc>\n'
SENTENCE_PAIRS = [
    ("Die Straße bleibt bis Mai gesperrt.", "The road stays closed until May."),
    ("Bitte behalten Sie Ihre Fahrkarte.", "Please keep your ticket with you."),
    ("Wir haben den letzten Zug verpasst.", "We missed the last train home."),
]


def read_columns(hypotheses_path, *reference_paths, **options):
    """Return the lines of the hypotheses, of each reference, and of the source if `options` has a `source_path`."""
    systems, references, sources = read_aligned_files(ScoringFiles([hypotheses_path], reference_paths, **options))
    columns = [*systems, *map(list, zip(*references, strict=True))]
    return columns if sources is None else [*columns, sources]


@pytest.fixture
def read_texts(tmp_path):
    def write_and_read(*texts):
        for index, text in enumerate(texts):
            (tmp_path / str(index)).write_text(text)
        return read_columns(*(str(tmp_path / str(index)) for index in range(len(texts))))

    return write_and_read


def test_sgml_segments_are_matched_by_id(read_texts):
    files = read_texts(f"<tstset>{DOG}{BIRD}</tstset>", f"<refset>{BIRD}{DOG}</refset>", "A dog & a cat.\nA bird.\n")
    assert files == [["A dog & a cat.", "A bird."]] * 3


def test_piped_utf8_overrides_encoding_option(tmp_path, monkeypatch):
    (tmp_path / "old").write_bytes("Käse\n".encode("cp1252"))
    read_end, write_end = os.pipe()
    with os.fdopen(write_end, "wb") as writer:
        writer.write("Käse\n".encode())
    with os.fdopen(read_end) as reader:
        monkeypatch.setattr(sys, "stdin", reader)
        assert read_columns("-", str(tmp_path / "old"), encoding="cp1252") == [["Käse"], ["Käse"]]


def test_inline_tag_is_read_as_text(read_texts):
    assert read_texts("<b>A dog.</b>\n") == [["<b>A dog.</b>"]]


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (f"<refset>{BIRD}</refset>", "segment 1 of document 'a'"),
        (f"<refset>{DOG}{DOG}</refset>", "each segment once"),
        (f"<dataset>{DOG}</dataset>", "plain text"),
    ],
)
def test_unmatched_sgml_is_rejected(read_texts, reference, message):
    with pytest.raises(UsageError, match=message):
        read_texts(f"<tstset>{DOG}</tstset>", reference)


TEST_SET = """<?xml version="1.0"?><!-- WMT --><dataset><doc id="suite"><src lang="de"><seg id="1">Ei.</seg></src></doc>
<doc id="d"><src lang="de"><p><seg id="1">Ein Hund.</seg></p></src>
<ref lang="en" translator="A"><p><seg id="1">There is a dog.</seg></p></ref>
<ref lang="en" translator="B"><p><seg id="1">A hound.</seg></p></ref>
<hyp lang="en" system="S"><p><seg id="1">A cat.</seg></p></hyp></doc></dataset>"""


@pytest.mark.parametrize(
    ("hypotheses", "references", "flags"),
    [
        ("Die Tür ist grün.\n", "Die Tür ist grün.\n".encode("cp1252"), ["--encoding", "cp1252"]),
        ("a b c d\re f g h\r", "a b c d\ne f g h\n", []),
        ("a b c d\n\n \n", "a b c d\n", []),
        ("a b c d", "a b c d\r\n\r\n", []),
        ("There is a dog.\n", TEST_SET, []),
    ],
    ids=["utf8-with-cp1252", "cr", "blank-hypotheses", "blank-references", "wmt-xml"],
)
def test_score_is_independent_of_file_format(tmp_path, capsys, hypotheses, references, flags):
    files = [
        "--hypotheses",
        write_file(tmp_path / "h", hypotheses),
        "--references",
        write_file(tmp_path / "r", references),
    ]
    assert main(["score", *map(str, files), "--target_lang", "en", "--json", *flags]) == 0
    assert [score["score"] for score in json.loads(capsys.readouterr().out).values()] == pytest.approx([100, 100])


def test_trailing_blank_translation_is_kept_and_missing_one_is_rejected(read_texts):
    assert read_texts("a\n\n\n", "A\nB\n") == [["a", ""], ["A", "B"]]
    with pytest.raises(UsageError, match=r"has 1 lines, but .* has 2"):
        read_texts("a\n", "A\nB\n")


def test_wmt_xml_provides_references_and_source_but_no_system(tmp_path):
    text, xml = str(write_file(tmp_path / "h", "x\n")), str(write_file(tmp_path / "t.xml", TEST_SET))
    expected = [["x"], ["There is a dog."], ["A hound."], ["Ein Hund."]]
    assert read_columns(text, xml, source_path=xml, target_lang="en") == expected
    assert read_columns(text, xml, target_lang="de") == [["x"], ["Ein Hund."]]
    with pytest.raises(UsageError, match="plain text"):
        read_aligned_files(ScoringFiles([text, xml], [text]))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.tmx", make_tmx([[("de", "Hund"), ("en", "dog")]])),
        ("t.jsonl", '{"translation": {"de": "Hund", "en": "dog"}}\n'),
        ("t.csv", "English;German\ndog;Hund\n"),
        ("t.po", 'msgid ""\nmsgstr ""\n"Language: de\\n"\n\nmsgid "dog"\nmsgstr "Hund"\n'),
    ],
)
@pytest.mark.parametrize(("language", "reference"), [("en", "dog"), ("de", "Hund")])
def test_bilingual_file_provides_target_side(tmp_path, name, content, language, reference):
    paths = [str(write_file(tmp_path / "h", "x\n")), str(write_file(tmp_path / name, content))]
    assert read_columns(*paths, target_lang=language) == [["x"], [reference]]


def test_stdin_may_be_compressed(tmp_path, monkeypatch):
    with write_file(tmp_path / "h", gzip.compress(b"a\n")).open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert read_columns("-") == [["a"]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.tsv", "source\ttarget\ndog\tHund\n"),
        ("t.jsonl", '{"src": "dog", "ref": "Hund"}\n'),
        ("t.po", 'msgid "dog"\nmsgstr "Hund"\n'),
        (
            "t.xlf",
            '<xliff><file source-language="en"><body><trans-unit id="1"><source>dog</source><target>Hund</target>'
            "</trans-unit></body></file></xliff>",
        ),
    ],
)
def test_bilingual_file_need_not_declare_languages(tmp_path, name, content):
    text, pairs = str(write_file(tmp_path / "h", "x\n")), str(write_file(tmp_path / name, content))
    assert read_columns(text, pairs, source_path=pairs, target_lang="de") == [["x"], ["Hund"], ["dog"]]


@pytest.mark.parametrize("header", ["id,en,de", "ID,source,target"])
def test_id_column_is_not_read_as_indonesian(tmp_path, caplog, header):
    rows = "".join(f"{n},{english},{german}\n" for n, (german, english) in enumerate(SENTENCE_PAIRS))
    text, pairs = str(write_file(tmp_path / "h", "x\n" * 3)), str(write_file(tmp_path / "t.csv", f"{header}\n{rows}"))
    assert read_columns(text, pairs, source_path=pairs, target_lang="de")[1:] == [
        *map(list, zip(*SENTENCE_PAIRS, strict=True))
    ]
    assert not caplog.text


def test_references_may_be_parquet(tmp_path):
    paths = [str(write_file(tmp_path / "h", "x\n")), str(write_parquet(tmp_path, PAIRS[:1]))]
    assert read_columns(*paths, source_lang="de", target_lang="en") == [["x"], [PAIRS[0][1]]]


def test_source_lang_selects_among_three_languages(tmp_path, capsys):
    memory = write_file(tmp_path / "t.tmx", make_tmx([[("fr", "chien %s"), ("en", "dog {0}"), ("de", "Hund {0}")]]))
    files = ["--hypotheses", write_file(tmp_path / "h", "Hund {0}\n"), "--references", memory, "--source", memory]
    command = ["score", *map(str, files), "--target_lang", "de"]
    assert main(command) == 2
    assert "could be fr or en. Choose one with --source_lang" in capsys.readouterr().err
    assert main([*command, "--source_lang", "en"]) == 0
    output, stderr = capsys.readouterr()
    assert (output.splitlines()[-1], stderr) == ("placeholders  100.00  kept:1|of:1", "")


def test_swapped_references_log_warning(tmp_path, caplog):
    pairs = write_file(
        tmp_path / "t.csv", "".join(f"{first},{second}\n" for first, second in [("en", "de"), *SENTENCE_PAIRS])
    )
    read_columns(str(write_file(tmp_path / "h", "x\n" * 3)), str(pairs), target_lang="en")
    assert "the sides look swapped" in caplog.text


@pytest.mark.parametrize("line_end", ["", "\n"])
def test_xml_is_read_in_declared_encoding(tmp_path, line_end):
    start = f'<?xml version="1.0" encoding="ISO-8859-1"?>{line_end}<refset srclang="en" trglang="de">'
    path = str(write_file(tmp_path / "r.xml", f'{start}<doc docid="a"><seg id="1">Tür</seg></doc></refset>', "latin-1"))
    assert read_columns(path, path, target_lang="de") == [["Tür"], ["Tür"]]


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        ("1\n00:00:01,000 --> 00:00:02,000\nA dog.\n", "SRT subtitles"),
        ("Hund\tdog\nKatze\tcat\n", "a table"),
        ('{"text": "dog"}\n', "JSON records"),
        ('msgid "dog"\nmsgstr "Hund"\n', "a gettext catalogue"),
        ("A dog\truns.\n{0} files\n", None),
        ("\tA dog.\t\n", None),
    ],
)
def test_non_prose_lines_need_trust_data(tmp_path, content, kind):
    path = str(write_file(tmp_path / "h", content))
    assert read_columns(path, trust_data=kind is not None) == [content.splitlines()]
    if kind:
        with pytest.raises(UsageError, match=f"looks like {kind}.*--trust_data"):
            read_columns(path)
