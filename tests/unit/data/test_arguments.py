from dataclasses import FrozenInstanceError, replace
from pathlib import Path

import pytest
from transformers import HfArgumentParser, Seq2SeqTrainingArguments

from hf_mlo.data.arguments import DataArguments
from hf_mlo.errors import UsageError


def test_arguments_parse_beside_training_arguments():
    parser = HfArgumentParser((DataArguments, Seq2SeqTrainingArguments))
    flags = parser.parse_args(["--test_file", "a", "x=b", "--drop_overlap", "false", "--table_header", "no"])
    assert (flags.test_file, flags.drop_overlap, flags.table_header) == (["a", "x=b"], False, False)
    assert parser.parse_args([]).table_header is None


@pytest.mark.parametrize(
    ("test_file", "names"),
    [
        (None, {}),
        ("data/t", {"": "data/t"}),
        (Path("data/t"), {"": "data/t"}),
        ("news=a,b", {"news": "a,b"}),
        ("data/year=2020/t", {"": "data/year=2020/t"}),
        (["d/news.{lang}.gz", "d/ted.tsv"], {"news": "d/news.{lang}.gz", "ted": "d/ted.tsv"}),
    ],
)
def test_get_corpus_specs_names_test_sets(test_file, names):
    specs = DataArguments(test_file=test_file).get_corpus_specs("test")
    assert {spec.name: spec.corpus for spec in specs} == names


@pytest.mark.parametrize(
    "flags",
    [
        {"max_words": 0},
        {"max_train_samples": -1},
        {"max_length_ratio": 0.5},
        {"test_holdout": 1.5},
        {"validation_holdout": float("nan")},
        {"validation_holdout": 5, "validation_file": "v"},
        {"test_file": ["a/t", "b/t"]},
        {"delimiter": "ab"},
        {"quoting": "all"},
        {"source_column": "a"},
    ],
)
def test_invalid_value_error_names_flag(flags):
    with pytest.raises(UsageError, match=f"--{next(iter(flags))}"):
        DataArguments(**flags)


def test_arguments_are_frozen_after_normalization():
    args = DataArguments(test_file="t", source_column=1, target_column=2, test_holdout=None)
    assert (args.test_file, args.source_column, args.test_holdout) == (["t"], "1", 0)
    assert replace(args) == args
    with pytest.raises(FrozenInstanceError):
        args.max_words = 5


def test_get_reader_options_requires_both_languages():
    with pytest.raises(UsageError, match="--target_lang is missing"):
        DataArguments(source_lang="de").get_reader_options()
