import pytest

from hf_mlo.data.arguments import DataArguments
from hf_mlo.data.corpus_spec import CorpusSpec
from hf_mlo.data.unused_flags import build_reader_flag_rules
from hf_mlo.utils.unused_flags import find_unused_flags
from tests.helpers import corpus_files

TABLE_FLAGS = {"delimiter": "tab", "quoting": "none", "table_header": False}
COLUMN_FLAGS = {"source_column": "1", "target_column": "2"}


def find_unused_reader_flags(*corpora):
    args = DataArguments(source_lang="de", target_lang="en", encoding="cp1252", **TABLE_FLAGS, **COLUMN_FLAGS)
    return set(find_unused_flags(build_reader_flag_rules(args, [CorpusSpec(str(corpus)) for corpus in corpora])))


@pytest.mark.parametrize(
    ("write_corpus", "expected"),
    [
        (corpus_files.write_raw_tsv, set()),
        (corpus_files.write_json_lines, {*TABLE_FLAGS}),
        (corpus_files.write_tmx, {*TABLE_FLAGS}),
        (corpus_files.write_po, {*TABLE_FLAGS}),
        (corpus_files.write_mo, {*TABLE_FLAGS, "encoding"}),
        (corpus_files.write_parquet, {*TABLE_FLAGS, "encoding"}),
        (corpus_files.write_xliff, {*TABLE_FLAGS, *COLUMN_FLAGS}),
        (corpus_files.write_parallel_text, {*TABLE_FLAGS, *COLUMN_FLAGS}),
    ],
)
def test_unused_flags_depend_on_format(tmp_path, write_corpus, expected):
    assert find_unused_reader_flags(write_corpus(tmp_path, corpus_files.PAIRS)) == expected


def test_flag_is_used_if_any_corpus_uses_it(tmp_path):
    table = corpus_files.write_file(tmp_path / "pairs.txt", "Hund\tdog\n")
    assert find_unused_reader_flags("synthetic:test", table) == set()


def test_missing_corpus_gives_no_rules(tmp_path):
    assert find_unused_reader_flags("synthetic:test", tmp_path / "missing") == set()
