"""Tables with more than two columns of text, with a single column of language codes, or with tabs between commas."""

import csv
from itertools import product

import pytest

from hf_mlo.data.readers.base import OTHER_LANGUAGES, OtherLanguagesError, ReaderOptions
from hf_mlo.data.readers.dispatch import read_files
from hf_mlo.errors import UsageError

SUBJECTS = {
    "de": ["Der Junge", "Die Lehrerin", "Ein müder Fahrer", "Unser alter und sehr müder Gärtner", "Meine Nachbarin"],
    "en": ["The boy", "The teacher", "A tired driver", "Our old and very tired gardener", "My neighbour"],
    "fr": ["Le garçon", "La maîtresse", "Un chauffeur fatigué", "Notre vieux jardinier très fatigué", "Ma voisine"],
}
PREDICATES = {
    "de": ["schläft nicht.", "singt ein Lied.", "wartet vor dem Haus.", "sucht die schwere Kiste mit den Büchern."],
    "en": ["is sleeping.", "sings a song.", "waits by the house.", "is looking for the heavy box with the books."],
    "fr": ["ne dort pas.", "chante un air.", "attend devant la maison.", "cherche la lourde caisse avec les livres."],
}
SENTENCES = {code: list(map(" ".join, product(SUBJECTS[code], PREDICATES[code]))) for code in SUBJECTS}
PAIRS = list(zip(SENTENCES["de"], SENTENCES["en"], strict=True))
TERMS = [("Junge", "boy"), ("Rotes Kreuz", "Red Cross"), ("müder Fahrer", "tired driver"), ("Kiste", "box")]
NAMES = list(map(" ".join, product(["Anna", "Ben", "Christopher", "Dora", "Emil"], ["Li", "Berg", "Novak", "Okafor"])))
METADATA_FACTORIES = {
    "file_names": lambda index: (f"Bericht von {NAMES[index]} DE.docx", f"Report by {NAMES[index]} EN.DOCX"),
    "paths": lambda index: (f"/docs/de/Seite von {NAMES[index]}", rf"C:\docs\page of {NAMES[index]}"),
    "labels": lambda index: (["web", "news", "legal"][index % 3], ["dev", "train"][index % 2]),
    "authors": lambda index: (NAMES[index], NAMES[index * 7 % 20]),
    "author": lambda index: (NAMES[index],),
    "repeated_titles": lambda index: TERMS[index // 5],
}


@pytest.fixture
def write_table(tmp_path):
    def write_rows(rows, name="corpus.tsv", delimiter="\t"):
        with (tmp_path / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(rows)
        return tmp_path / name

    return write_rows


def read_pairs(path, source_lang="de", target_lang="en", **options):
    pairs = read_files([path], ReaderOptions(source_lang, target_lang, **options))
    return [pair.problem or (pair.source, *pair.targets) for pair in pairs]


def make_rows(codes):
    return list(zip(*(SENTENCES[code] for code in codes.split()), strict=True))


@pytest.mark.parametrize("kind", METADATA_FACTORIES)
@pytest.mark.parametrize("row_count", [8, 20])
def test_metadata_with_words_before_sentences_is_skipped(write_table, kind, row_count):
    rows = [(*METADATA_FACTORIES[kind](index), *PAIRS[index]) for index in range(row_count)]
    assert read_pairs(write_table(rows)) == PAIRS[:row_count]


def test_labels_before_terms_are_skipped(write_table):
    rows = [("web", ["dev", "train"][index % 2], *terms) for index, terms in enumerate(TERMS)]
    assert read_pairs(write_table(rows)) == TERMS


def test_terms_beside_sentence_pairs_require_flags(write_table):
    path = write_table([(*terms, *pair) for terms, pair in zip(TERMS, PAIRS, strict=False)])
    with pytest.raises(UsageError, match=r"either the terms or the sentences.*--source_column"):
        read_pairs(path)
    assert read_pairs(path, source_column="3", target_column="4") == PAIRS[:4]
    assert read_pairs(path, classifies_columns=False) == TERMS


@pytest.mark.parametrize("terms", [TERMS, [("Rotes Kreuz", "Red Cross"), ("Vereinte Nationen", "United Nations")]])
def test_glossary_ignores_example_sentences(write_table, terms):
    path = write_table([(*term_pair, *pair) for term_pair, pair in zip(terms, PAIRS, strict=False)])
    assert read_pairs(path, is_glossary=True) == terms


@pytest.mark.parametrize("pairs", [TERMS, PAIRS])
def test_comment_after_pair_is_ignored(write_table, pairs):
    rows = [(*pair, f"This was checked by {name} last week.") for pair, name in zip(pairs, NAMES, strict=False)]
    assert read_pairs(write_table(rows)) == pairs


@pytest.mark.parametrize("codes", ["de fr en", "fr de en", "en fr de", "en de fr", "de en fr", "de en en"])
def test_sentence_columns_are_selected_by_language(write_table, codes):
    assert read_pairs(write_table(make_rows(codes))) == PAIRS


@pytest.mark.parametrize(
    ("codes", "target_lang"), [("de fr en", "es"), ("de de en", "en"), ("fr en de", "hsb"), ("de fr en en", "en")]
)
def test_contradicted_columns_without_unique_alternative_require_flags(write_table, codes, target_lang):
    path = write_table(make_rows(codes))
    with pytest.raises(UsageError, match=f"which is de and which is {target_lang}.*--source_column"):
        read_pairs(path, "de", target_lang)
    assert read_pairs(path, "de", target_lang, classifies_columns=False) == [row[:2] for row in make_rows(codes)]


def test_references_in_misidentified_language_are_read(write_table):
    assert read_pairs(write_table(make_rows("de fr fr")), "de", "oc") == make_rows("de fr")


@pytest.mark.parametrize("header", [[], [("lang", "source", "target")]])
@pytest.mark.parametrize(("source_lang", "target_lang", "step"), [("de", "en", 1), ("en", "de", -1)])
def test_single_language_column_drops_other_languages(write_table, header, source_lang, target_lang, step):
    rows = [(code, *pair[::step]) for code in ("fr", "de") for pair in make_rows(f"{code} en")]
    pairs = read_pairs(write_table([*header, *rows]), source_lang, target_lang)
    assert pairs == [OTHER_LANGUAGES] * 20 + [pair[::step] for pair in PAIRS]


def test_single_language_column_applies_beyond_sample(write_table):
    path = write_table([("fr", *pair) for pair in make_rows("fr en")] * 30 + [("de-AT", *PAIRS[0])])
    assert read_pairs(path) == [OTHER_LANGUAGES] * 600 + PAIRS[:1]
    with pytest.raises(OtherLanguagesError, match="de-AT, fr"):
        read_pairs(path, "es")


def test_single_language_column_with_both_languages_requires_flags(write_table):
    path = write_table([(*pair, ["de", "en"][index % 2]) for index, pair in enumerate(PAIRS)])
    with pytest.raises(UsageError, match=r"column 3 contains both 'de' and 'en'.*--source_column"):
        read_pairs(path)
    assert read_pairs(path, source_column="1", target_column="2") == PAIRS
    assert read_pairs(path, header=False, classifies_columns=False) == PAIRS


@pytest.mark.parametrize(
    ("header", "labels"),
    [([], ["no", "no"]), ([("de", "en", "lang")], ["de", "fr"]), ([("source", "target", "origlang")], ["de", "fr"])],
)
def test_codes_that_describe_neither_side_drop_no_rows(write_table, header, labels):
    rows = [(*pair, labels[index % 2]) for index, pair in enumerate(PAIRS)]
    assert read_pairs(write_table([*header, *rows])) == PAIRS


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_csv_with_tabs_in_most_rows_is_not_split_at_tabs(write_table, delimiter):
    pairs = [(source.replace(" ", "\t", index % 3), target) for index, (source, target) in enumerate(PAIRS)]
    assert read_pairs(write_table(pairs, "corpus.csv", delimiter)) == pairs


def test_csv_with_one_tab_in_every_row_requires_delimiter(write_table):
    path = write_table([(source.replace(" ", "\t", 1), target) for source, target in PAIRS], "corpus.csv", ",")
    with pytest.raises(UsageError, match="both comma and tab"):
        read_pairs(path)


def test_tab_separated_file_with_csv_suffix_is_split_at_tabs(write_table):
    pairs = [(f"Ja, {source}", target) for source, target in PAIRS]
    assert read_pairs(write_table([(*pair, "0,5") for pair in pairs], "corpus.csv")) == pairs
