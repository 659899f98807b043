import pytest

from hf_mlo.errors import UsageError
from tests.helpers.corpus_files import CorpusResult, write_parallel_text

CORPUS = [("a b c", "A B C"), ("a b c d", "A B"), ("a", "A B C"), ("a b c", "A B C"), ("a b c", "X Y Z")]


@pytest.mark.parametrize(
    ("flags", "lines"),
    [
        ({}, []),
        ({"max_words": 3}, [2]),
        ({"max_length_ratio": 2}, [3]),
        ({"drop_duplicates": True}, [4]),
        ({"max_words": 3, "max_length_ratio": 2, "drop_duplicates": True}, [2, 3, 4]),
    ],
)
def test_cleaning_drops_pairs_and_reports_flag(tmp_path, flags, lines):
    result = CorpusResult(write_parallel_text(tmp_path, CORPUS), **flags)
    assert result.pairs == [pair for line, pair in enumerate(CORPUS, start=1) if line not in lines]
    for flag, line in zip(flags, lines, strict=True):
        assert f"(--{flag}): line {line}" in result.report


def test_drop_duplicates_distinguishes_side_boundary(tmp_path):
    assert not CorpusResult(write_parallel_text(tmp_path, [("ab", "c"), ("a", "bc")]), drop_duplicates=True).dropped


def test_length_ratio_accepts_scripts_without_spaces(tmp_path):
    pairs = [
        ("I am going to the market today.", "དེ་རིང་ང་ཁྲོམ་ལ་འགྲོ་གི་ཡིན།"),
        ("The weather is very good today.", "དེ་རིང་གནམ་གཤིས་ཡག་པོ་ཞེ་དྲག་འདུག"),
        ("Thank you.", "ཐུགས་རྗེ་ཆེ།"),
        ("I go to market.", "ខ្ញុំ\u200bទៅ\u200bផ្សារ\u200bជាមួយ\u200bម្តាយ"),
        ("Yes.", "དེ་རིང་ང་ཁྲོམ་ལ་འགྲོ་གི་ཡིན།"),
    ]
    assert CorpusResult(write_parallel_text(tmp_path, pairs), max_length_ratio=2).pairs == pairs[:-1]


def test_report_truncates_line_list(tmp_path):
    report = CorpusResult(write_parallel_text(tmp_path, [("a", "A"), *[("b", "")] * 25])).report
    assert "25 dropped, an empty side: lines 2, 3, 4, 5, 6, 7, 8, 9, 10, 11 and 15 more" in report


def test_no_usable_pair_error_names_corpus_and_cause(tmp_path):
    with pytest.raises(UsageError, match=r"(?s)corpus has no usable pair.*--max_words"):
        CorpusResult(write_parallel_text(tmp_path, CORPUS), max_words=1)
