import pytest

from hf_mlo.errors import UsageError
from tests.helpers.corpus_files import PAIRS, CorpusResult, read_entries, read_pairs, write_file, write_spreadsheet

TWO_PAIRS = [("Hund", "dog"), ("Katze", "cat")]


@pytest.fixture
def write_table(tmp_path):
    return lambda text, name="c.csv": write_file(tmp_path / name, text)


@pytest.mark.parametrize(
    "text",
    [
        "Hund,dog\nKatze,cat",
        "Hund;dog\r\nKatze;cat\r\n",
        "Hund|dog\rKatze|cat\r",
        "Hund ||| dog\nKatze ||| cat\n",
        "Hund,dog,\nKatze,cat,\n",
        "Hund\tdog\t\nKatze\tcat\ta note\n",
        "1\tHund\t7\tdog\n2\tKatze\t8\tcat\n",
        "0.5\tHund\tdog\n1e-05\tKatze\tcat\n",
        "sep=;\nde;en\nHund;dog\nKatze;cat\n",
        "id,EN,De\n1,dog,Hund\n2,cat,Katze\n",
        "en-US,de_DE\ndog,Hund\ncat,Katze\n",
        "eng_Latn,deu_Latn\ndog,Hund\ncat,Katze\n",
        "English (US),Deutsch\ndog,Hund\ncat,Katze\n",
        "text_en,Target (de)\ndog,Hund\ncat,Katze\n",
        "Target Text,source_text\ndog,Hund\ncat,Katze\n",
        "source,de,en\nweb,Hund,dog\nweb,Katze,cat\n",
        "Translation,German\ndog,Hund\ncat,Katze\n",
        "Glossary, version 2\nExported:;today\n\nde;en\nHund;dog\n;\n\nKatze;cat\n",
        "German,English\nde,en\nHund,dog\nKatze,cat\n",
        "de,en\nHund,dog\nde,en\nKatze,cat\n",
        "de,en\nHund,dog,\nKatze,cat,\n",
        ' "de" , "en" \n"Hund" , "dog"\n Katze , cat \n',
        '"de"\t"en"\n"Hund"\t"dog"\n"Katze"\t"cat"\n',
    ],
)
def test_table_layouts(write_table, text):
    result = CorpusResult(write_table(text))
    assert (result.pairs, result.dropped) == (TWO_PAIRS, [])


def test_tsv_quotes_are_text(write_table):
    path = write_table('"Hallo\tHi\nzwei\ttwo\nEnde"\tend\n', "c.tsv")
    assert read_pairs(path) == [('"Hallo', "Hi"), ("zwei", "two"), ('Ende"', "end")]


def test_spreadsheet_tsv_is_unquoted(tmp_path):
    pairs = [*PAIRS, ("zwei\nZeilen", "two\nlines")]
    assert read_pairs(write_spreadsheet(tmp_path, pairs, "\t", "c.tsv")) == pairs


def test_tsv_multiline_cell_needs_full_quoting_if_lines_look_like_rows(write_table):
    assert read_pairs(write_table('"de"\t"en"\t"Notes"\n"a"\t"A\nB"\t"checked"\n', "c.tsv")) == [("a", "A\nB")]
    assert read_pairs(write_table('a\t"A\nb"\tB\n', "c.tsv")) == [("a", '"A'), ('b"', "B")]


def test_ambiguous_quotes_are_kept_and_noted(write_table):
    path = write_table('"Geh!"\t"Go!"\nHund\tdog\n', "c.tsv")
    assert read_pairs(path)[0] == ('"Geh!"', '"Go!"')
    assert "--quoting csv" in CorpusResult(path).report
    assert read_pairs(path, quoting="csv")[0] == ("Geh!", "Go!")


def test_csv_unclosed_quote_error_names_line_and_flag(write_table):
    path = write_table('de,en\nHund,dog\n"Hallo,Hi\nzwei,two\n')
    with pytest.raises(UsageError, match=r"line 3.*--quoting none"):
        read_pairs(path)
    assert read_pairs(path, quoting="none") == [("Hund", "dog"), ('"Hallo', "Hi"), ("zwei", "two")]


def test_delimiter_of_first_row_only_is_ignored(write_table):
    assert read_pairs(write_table('Ja, gut;Fine\n"a;b";"A;B"\n')) == [("Ja, gut", "Fine"), ("a;b", "A;B")]


def test_cells_stay_text(write_table):
    assert read_pairs(write_table("de,en\nnull,None\nNaN,007\n")) == [("null", "None"), ("NaN", "007")]


def test_language_names_in_sentences_are_not_header(write_table):
    pairs = [("Hund", "dog"), ("Deutsch, Englisch", "German, English")]
    assert read_pairs(write_table("".join(f"{source}\t{target}\n" for source, target in pairs), "c.tsv")) == pairs


def test_unquoted_comma_drops_row(write_table):
    result = CorpusResult(write_table("de,en\nHund,dog\nJa, gut,Fine\nKatze,cat\n"))
    assert (result.pairs, result.dropped) == (TWO_PAIRS, [(3, "more cells than the table has columns")])


def test_line_numbers_count_multiline_cells(write_table):
    assert CorpusResult(write_table('de,en\n"a\nb","A\nB"\nc,\n')).dropped == [(5, "an empty side")]


@pytest.mark.parametrize(
    ("text", "message", "flags"),
    [
        ("Hund;dog,x\nKatze;cat,y\n", "--delimiter", None),
        ("de,fr\nHund,chien\n", "'de', 'fr'.*--source_column", None),
        ("source,fr,en\nweb,chien,dog\n", "--source_column", None),
        ("de,en-US,en-GB\nHund,dog,x\nKatze,cat,y\n", "could each be the target", {"target_lang": "en_US"}),
        ("n,a,b\n1,Hund,dog\n2,Katze,cat\n", "'n', 'a', 'b'", {"source_column": "A", "target_column": "b"}),
        ("it,es\nHund,dog\nKatze,cat\n", "--table_header false", {"table_header": True}),
        ("de,en\nHund,dog,x\nKatze,cat,y\n", "more cells", {"source_column": 1, "target_column": 2}),
        ("Ein Hund.\nEine Katze.\n", "SOURCE,TARGET", None),
        ("de,en\n", "no usable pair", None),
        ("\n\n", "not a table", None),
        ("", "empty", None),
    ],
)
def test_ambiguous_table_is_rejected_without_flags(write_table, text, message, flags):
    with pytest.raises(UsageError, match=message):
        read_pairs(write_table(text))
    if flags:
        assert read_pairs(write_table(text), **flags) == TWO_PAIRS


def test_flags_select_delimiter_and_columns(write_table):
    assert (
        read_pairs(write_table("dog:Hund\ncat:Katze\n"), delimiter=":", source_column=2, target_column=1) == TWO_PAIRS
    )
    assert read_pairs(write_table("de,en\n"), table_header=False) == [("de", "en")]
    with pytest.raises(UsageError, match="from 1 to 2"):
        read_pairs(write_table("a,b\n"), source_column=1, target_column=3)
    with pytest.raises(UsageError, match="lacks --source_column 'x'"):
        read_pairs(write_table("a,b\n"), source_column="x", target_column="b")


def test_several_reference_columns(write_table):
    assert read_entries(write_table("src,ref1,ref2\na,A,Ah\n")) == [("a", "A", "Ah")]
    assert read_entries(write_table("x,y,z\na,A,Ah\n"), source_column="x", target_column="z,y") == [("a", "Ah", "A")]


def test_headerless_id_column_is_skipped(write_table):
    path = write_table("s1\tHund\tdog\ns2\tKatze\tcat\n")
    assert read_pairs(path) == TWO_PAIRS
    assert read_pairs(path, source_column="2", target_column="3") == TWO_PAIRS
    with pytest.raises(UsageError, match="both name column 2"):
        read_pairs(path, source_column="2", target_column="2")


@pytest.mark.parametrize(("language", "dog"), [("zh", "狗"), ("ru_RU", "собака")])
@pytest.mark.parametrize("step", [1, -1])
def test_scripts_determine_order_of_unnamed_columns(write_table, language, dog, step):
    path = write_table("\t".join([dog, "dog"][::step]))
    assert (read_pairs(path, language, "en"), read_pairs(path, "en", language)) == ([(dog, "dog")], [("dog", dog)])


@pytest.mark.parametrize(("name", "is_noted"), [("c.en-de.tsv", True), ("c.de-en.tsv", False), ("my-set.tsv", False)])
def test_reversed_file_name_is_noted(write_table, name, is_noted):
    assert ("swapped" in CorpusResult(write_table("Hund\tdog\n", name)).report) == is_noted


def test_monolingual_prose_is_not_split_at_commas(write_table):
    with pytest.raises(UsageError, match="If it contains one language"):
        read_pairs(write_table("Ja, gut.\nNein, danke.\n", "train.de"))


def test_workbook_is_rejected(write_table):
    with pytest.raises(UsageError, match="Save the sheet as CSV"):
        read_pairs(write_table(b"PK\x03\x04rest", "c.xlsx"))


def test_table_reads_tatoeba(real_data):
    pairs = read_pairs(real_data / "tatoeba-en-zh/cmn.txt.gz", "en", "zh")
    assert (len(pairs), pairs[0]) == (29155, ("Hi.", "嗨。"))
