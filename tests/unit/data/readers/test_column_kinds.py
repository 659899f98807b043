"""Tables with language codes, ids, scores, dates, hashes or URLs beside their text, and quoted cells with tabs."""

import csv
import hashlib
import json
from dataclasses import replace
from itertools import product

import pytest

from hf_mlo.data.readers.base import OTHER_LANGUAGES, SURPLUS_CELLS, NoCorpusError, OtherLanguagesError, ReaderOptions
from hf_mlo.data.readers.dispatch import read_files
from hf_mlo.errors import UsageError
from tests.helpers.corpus_files import write_file

SUBJECTS = {
    "de": ["Er", "Die Lehrerin", "Ein müder Fahrer", "Unser alter und sehr müder Gärtner", "Meine Nachbarin"],
    "en": ["He", "The teacher", "A tired driver", "Our old and very tired gardener", "My neighbour"],
    "zh": ["他", "那位老师", "一个疲惫的司机", "我们那位年老而且非常疲惫的园丁", "我的邻居"],
    "ar": ["هو", "المعلمة", "سائق متعب", "بستانينا العجوز المتعب جدا", "جارتي"],
    "th": ["เขา", "คุณครู", "คนขับรถที่เหนื่อย", "คนสวนที่แก่และเหนื่อยมากของเรา", "เพื่อนบ้านของฉัน"],
}
PREDICATES = {
    "de": [
        " schläft.",
        " singt.",
        " isst Brot.",
        " kauft 17 Äpfel.",
        " malt das Fahrrad.",
        " sucht die schwere Kiste.",
    ],
    "en": [" sleeps.", " sings.", " eats bread.", " buys 17 apples.", " paints the bicycle.", " seeks the heavy box."],
    "zh": ["睡觉。", "唱歌。", "吃面包。", "买了17个苹果。", "给自行车刷漆。", "在找那个很重的箱子。"],
    "ar": [" ينام.", " يغني.", " يأكل الخبز.", " يشتري ١٧ تفاحة.", " يدهن الدراجة.", " يبحث عن الصندوق الثقيل."],
    "th": ["นอน", "ร้องเพลง", "กินขนมปัง", "ซื้อแอปเปิล 17 ลูก", "ทาสีจักรยาน", "กำลังหากล่องที่หนัก"],
}
METADATA_FACTORIES = {
    "id": lambda index: f"doc{index // 4}-s{index}",
    "cyrillic_id": lambda index: f"строка {index}",
    "key": lambda index: f"menu.{'abcdef'[index % 6]}.{'uvwxy'[index // 6]}",
    "verse": lambda index: f"GEN 1:{index}",
    "score": lambda index: f"{index / 31:.3f}" if index % 10 else "n/a",
    "percentage": lambda index: f"{index},5 %",
    "alignment": lambda index: f"0-0 1-{index} 2-1",
    "timestamp": lambda index: f"2024-03-{index + 1:02}T10:00:00Z",
    "date": lambda index: f"{index + 1} {['Jan', 'März', 'мая', 'July'][index % 4]} 2024",
    "chinese_date": lambda index: f"2024年3月{index + 1}日",
    "hash": lambda index: hashlib.sha256(bytes(index)).hexdigest(),
    "url": lambda index: f"https://example.org/de/页面 {index}",
    "bare_url": lambda index: f"example.org/wiki/Bär_{index}",
    "label": lambda index: ["news", "European Parliament"][index % 2],
    "flag": lambda index: ["no", "yes"][index % 2],
}


def make_pairs(source_lang="de"):
    sources, targets = (map("".join, product(SUBJECTS[code], PREDICATES[code])) for code in (source_lang, "en"))
    return list(zip(sources, targets, strict=True))


PAIRS = make_pairs()
URL = "https://example.org/page.html"


@pytest.fixture
def write_rows(tmp_path):
    def write_table(rows, name="c.tsv"):
        if name.endswith(".jsonl"):
            return write_file(tmp_path / name, "\n".join(map(json.dumps, rows)))
        with (tmp_path / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t" if name.endswith(".tsv") else ",").writerows(rows)
        return tmp_path / name

    return write_table


def read_pairs(path, source_lang="de", target_lang="en", **options):
    """Return each pair, or its problem if it has one."""
    reader_options = replace(ReaderOptions(source_lang, target_lang), **options)
    return [pair.problem or (pair.source, *pair.targets) for pair in read_files([path], reader_options)]


@pytest.mark.parametrize("name", ["c.tsv", "c.csv", "c.jsonl"])
@pytest.mark.parametrize("codes", [("deu", "eng"), ("de-DE", "en_US"), ("deu_Latn", "eng_Latn"), ("German", "English")])
@pytest.mark.parametrize("row_count", [2, 30])
def test_language_codes_in_every_row_are_not_header(write_rows, name, codes, row_count):
    pairs = PAIRS[:row_count]
    assert read_pairs(write_rows([(*codes, *pair) for pair in pairs], name)) == pairs


@pytest.mark.parametrize("order", [(0, 2, 1, 3), (2, 3, 0, 1), (2, 0, 3, 1), (1, 0, 3, 2), (0, 2, 3), (2, 3, 1)])
def test_language_codes_in_any_position(write_rows, order):
    rows = [[("deu", "eng", *pair)[index] for index in order] for pair in PAIRS]
    assert read_pairs(write_rows(rows)) == PAIRS


@pytest.mark.parametrize("header", [[], [("src_lang", "tgt_lang", "source", "target")]])
def test_language_codes_set_direction_of_each_row(write_rows, header):
    rows = [("fra", "eng", "Il dort.", "He sleeps."), ("deu", "eng", *PAIRS[0]), ("eng", "deu", *PAIRS[1][::-1])]
    path = write_rows([*header, *rows])
    assert read_pairs(path) == [OTHER_LANGUAGES, *PAIRS[:2]]
    with pytest.raises(OtherLanguagesError, match="deu, eng, fra"):
        read_pairs(path, "es")


def test_language_codes_are_not_compared_with_unknown_codes(write_rows):
    assert read_pairs(write_rows([("deu", "eng", *pair) for pair in PAIRS]), "source", "target") == PAIRS


@pytest.mark.parametrize("kind", METADATA_FACTORIES)
def test_metadata_in_any_position_is_skipped(write_rows, kind):
    for language, position in product(["de", "zh", "ar", "th"], range(3)):
        pairs = make_pairs(language)
        rows = [
            (*pair[:position], METADATA_FACTORIES[kind](index), *pair[position:]) for index, pair in enumerate(pairs)
        ]
        assert read_pairs(write_rows(rows), language) == pairs


def test_all_kinds_of_metadata_before_text(write_rows):
    rows = [[*(make_cell(index) for make_cell in METADATA_FACTORIES.values()), *PAIRS[index]] for index in range(30)]
    assert read_pairs(write_rows(rows)) == PAIRS


@pytest.mark.parametrize("row_count", [1, 30])
def test_urls_before_text_are_skipped(write_rows, row_count):
    assert read_pairs(write_rows([(URL, URL, *pair, 0.7) for pair in PAIRS[:row_count]])) == PAIRS[:row_count]


def test_short_column_before_sentences_is_skipped(write_rows):
    assert read_pairs(write_rows([("anna", *PAIRS[18]), ("bert", *PAIRS[23])])) == [PAIRS[18], PAIRS[23]]


@pytest.mark.parametrize(
    "rows",
    [
        [("Hund", "dog", "An animal that barks at night."), ("Katze", "cat", "An animal that purrs all day.")],
        [("Geh.", target, f"Added by {target} in 2020") for target in ("Go.", "Leave.", "Walk.")],
        [("1 2 3", "3 2 1"), ("4 5", "5 4"), ("6 7", "7 6")],
        [("CO2", "carbon dioxide"), ("H2O", "water"), ("O3", "ozone")],
        [(f"Satz {index}", f"sentence {index}", "checked") for index in range(30)],
        [("⠓⠥⠝⠙", "dog"), ("⠅⠁⠞⠵⠑", "cat"), ("⠅⠥⠓", "cow")],
        [(*pair, pair[1].upper()) for pair in PAIRS],
    ],
)
def test_unusual_text_in_first_two_columns_is_read(write_rows, rows):
    assert read_pairs(write_rows(rows)) == [row[:2] for row in rows]


@pytest.mark.parametrize(
    "make_title", [lambda index: PAIRS[index * 7 % 30][1], lambda index: "" if index else "Check this one, please."]
)
def test_unrelated_text_column_requires_flags(write_rows, make_title):
    path = write_rows([(make_title(index), *pair) for index, pair in enumerate(PAIRS)])
    with pytest.raises(UsageError, match=r"do not look like a pair: 1 .*--source_column"):
        read_pairs(path)
    assert read_pairs(path, source_column="2", target_column="3") == PAIRS


@pytest.mark.parametrize(
    ("prefix", "content"), [((17,), "numbers"), ((URL,), "URLs"), (("s1",), "ids"), (("deu", "eng"), "language codes")]
)
def test_table_with_one_text_column_is_rejected(write_rows, prefix, content):
    with pytest.raises(NoCorpusError, match=f"column 1 contains {content}"):
        read_pairs(write_rows([(*prefix, source) for source, _ in PAIRS]))


@pytest.mark.parametrize(("provenance", "content"), [(URL, "URLs"), ("europarl", "labels"), ("de", "language codes")])
@pytest.mark.parametrize("name", ["c.csv", "c.jsonl"])
def test_source_column_with_provenance_requires_flags(write_rows, provenance, content, name):
    header, rows = ("source", "text", "translation"), [(provenance, *pair) for pair in PAIRS]
    path = write_rows(
        [header, *rows] if name == "c.csv" else [dict(zip(header, row, strict=True)) for row in rows], name
    )
    with pytest.raises(UsageError, match=f"'source' contains {content}.*'text', 'translation'"):
        read_pairs(path)
    assert read_pairs(path, source_column="text", target_column="translation") == PAIRS


@pytest.mark.parametrize("metadata", [("deu", "eng"), (URL, URL)])
def test_unknown_header_above_metadata_requires_flag(write_rows, metadata):
    path = write_rows([("first", "second", "left", "right"), *((*metadata, *pair) for pair in PAIRS)])
    with pytest.raises(UsageError, match="'first', 'second', 'left', 'right'"):
        read_pairs(path)
    assert read_pairs(path, header=True) == PAIRS


def test_header_without_rows_has_no_pairs(write_rows):
    assert read_pairs(write_rows([("id", "de", "en", "score", "date")])) == []


@pytest.mark.parametrize(("name", "header"), [("c.tsv", []), ("c.tsv", [("de", "en")]), ("c.csv", [("de", "en")])])
@pytest.mark.parametrize("suffix", ["\t \t ", "\tmore\nlines"])
@pytest.mark.parametrize("step", [1, 7])
def test_quoted_cells_keep_their_tabs(write_rows, name, header, suffix, step):
    pairs = [(source, target + suffix * (index % step == 0)) for index, (source, target) in enumerate(PAIRS)]
    assert read_pairs(write_rows([*header, *pairs], name)) == pairs


def test_quotation_across_two_cells_is_text(tmp_path):
    path = write_file(tmp_path / "c.tsv", 'de\ten\n"Hallo\tHi"\nHund\tdog\n')
    assert read_pairs(path) == [('"Hallo', 'Hi"'), ("Hund", "dog")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("deu\teng\tHund\tdog\n" * 20 + "deu\teng\tKuh\tcow\n", [("deu", "eng")]),
        (f"{URL}\t{URL}\tHund\tdog\n" * 3, [(URL, URL)] * 3),
        ('de\ten\nHund\t"dog\tx"\nKuh\tcow\n', [SURPLUS_CELLS, ("Kuh", "cow")]),
        ('"de"\t"en"\t"Notes"\n"a"\t"A\nB"\t"x"\n', [SURPLUS_CELLS, ('"a"', '"A'), ('B"', '"x"')]),
    ],
    ids=["language_codes", "urls", "quoted_tab", "multiline_cell"],
)
def test_older_run_resumes_on_same_pairs(tmp_path, text, expected):
    assert read_pairs(write_file(tmp_path / "c.tsv", text), classifies_columns=False) == expected
