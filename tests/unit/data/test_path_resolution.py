import bz2
import gzip
import lzma
import os

import pytest

from hf_mlo.data.arguments import DataArguments
from hf_mlo.errors import UsageError
from tests.helpers.corpus_files import (
    PAIRS,
    CorpusResult,
    make_tmx,
    read_pairs,
    write_file,
    write_json_lines,
    write_parallel_text,
)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("corpus", "source", "target"),
    [
        ("data/train", "data/train.de", "data/train.en"),
        ("train.", "train.de", "train.en"),
        ("train", "train.DE", "train.en_GB"),
        ("train", "train_deu.txt", "train_eng.txt"),
        ("a[1]", "a[1].de", "a[1].en"),
        ("{lang}/train.txt", "de/train.txt", "en/train.txt"),
        ("./{lang}/{lang}.txt", "de-DE/de-DE.txt", "en-US/en-US.txt"),
        ("data/*.{lang}", "data/a.de", "data/a.en"),
        ("one, two", "one", "two"),
        ("data", "data/a.de", "data/a.en"),
        ("data/a.*", "data/a.de", "data/a.en"),
    ],
)
def test_resolve_corpus_forms(tmp_path, corpus, source, target):
    write_file(tmp_path / source, "Hund\n")
    write_file(tmp_path / target, "dog\n")
    assert read_pairs(corpus) == read_pairs(corpus, "deu_Latn", "en_XX") == [("Hund", "dog")]


@pytest.fixture(params=["gz", "bz2", "xz", "zst"])
def compression(request):
    """A compression suffix, and the function that compresses bytes in its format."""
    modules = {"gz": gzip, "bz2": bz2, "xz": lzma}
    return request.param, (modules.get(request.param) or pytest.importorskip("compression.zstd")).compress


@pytest.mark.parametrize("corpus", ["data/a", "data/a.{lang}", "data/*.{lang}", "data", "data/*"])
def test_resolve_compressed_parallel_files(tmp_path, compression, corpus):
    suffix, compress = compression
    write_file(tmp_path / f"data/a.de.{suffix}", compress(b"Hund\n"))
    write_file(tmp_path / f"data/a.en.{suffix}", compress(b"dog\n"))
    assert read_pairs(corpus) == [("Hund", "dog")]


def test_resolve_compressed_bilingual_file(tmp_path, compression):
    suffix, compress = compression
    path = write_file(tmp_path / f"data/news.csv.{suffix}", compress(b"Hund,dog\n"))
    assert read_pairs("data") == read_pairs(path) == [("Hund", "dog")]
    assert DataArguments(test_file=[path, "other"]).get_corpus_specs("test")[0].name == "news"


def test_resolve_regions_of_one_language(tmp_path):
    write_file(tmp_path / "c.en_US", "color\n")
    write_file(tmp_path / "c.en_GB", "colour\n")
    write_file(tmp_path / "c.de", "Farbe\n")
    assert read_pairs("c", "en_US", "en-GB") == [("color", "colour")]
    with pytest.raises(UsageError, match="--target_lang en-gb"):
        read_pairs("c")


@pytest.mark.parametrize("name", ["corpus", "corpus.de,corpus.en", "corpus.{lang}", "synthetic:test"])
def test_existing_file_takes_precedence(tmp_path, name):
    write_parallel_text(tmp_path, PAIRS)
    write_file(tmp_path / name, "Hund\tdog\n")
    assert read_pairs(name) == [("Hund", "dog")]


@pytest.mark.parametrize(
    ("corpus", "missing"),
    [("c", "c.en"), ("c.{lang}", "c.en"), ("c.de,x", "x"), ("nothing", "nothing"), ("*.tmx", r"\*.tmx")],
)
def test_missing_file_error_names_path(tmp_path, corpus, missing):
    write_file(tmp_path / "c.de", "Hund\n")
    with pytest.raises(UsageError, match=f"^{missing} does not exist"):
        read_pairs(corpus)


def test_pipe_is_rejected_before_reading(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UsageError, match="not a regular file"):
        read_pairs("pipe")


def test_directory_joins_corpora_and_reports_skipped_files(tmp_path):
    write_json_lines(tmp_path, PAIRS[:1])
    write_parallel_text(tmp_path / "more", [("", "lost"), *PAIRS[1:]])
    write_file(tmp_path / "french.tmx", make_tmx([[("fr", "chien"), ("en", "dog")]]))
    write_file(tmp_path / "README.md", "About")
    result = CorpusResult(tmp_path)
    assert result.pairs == PAIRS
    assert "not read: README.md" in result.report
    assert "french.tmx: skipped" in result.report
    assert "an empty side: more/corpus.de line 1" in result.report


def test_two_tables_are_rejected_as_parallel_text(tmp_path):
    for name in ("a.tsv", "b.tsv"):
        write_file(tmp_path / name, "Hund\tdog\n")
    with pytest.raises(UsageError, match="directory or a glob"):
        read_pairs("a.tsv,b.tsv")


def test_synthetic_corpus_supports_only_german_and_english():
    assert read_pairs("synthetic:test", "en", "de") == [pair[::-1] for pair in read_pairs("synthetic:test")]
    with pytest.raises(UsageError, match="Its languages are: de, en"):
        read_pairs("synthetic:test", "en", "fr")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("contents.json", '{"developmentRegion": "en", "targetLocale": "de", "version": "1.0"}'),
        ("package.json", '{"authors": [{"name": "A"}], "files": [{"path": "b"}]}'),
        ("log.jsonl", '{"step": 1}\n{"step": 2}\n'),
        ("Books.de-en.xml", '<?xml version="1.0"?><cesAlign><linkGrp><link xtargets="1;1"/></linkGrp></cesAlign>'),
        ("files.csv", "a\nb\n"),
        ("stats.tsv", "file\tlines\twords\na\t1\t2\n"),
        ("empty.json", ""),
        ("README.en", "About"),
    ],
)
@pytest.mark.parametrize("corpus", ["data", "data/*"])
def test_unrelated_file_is_reported_and_skipped(tmp_path, name, content, corpus):
    write_parallel_text(tmp_path / "data", PAIRS)
    write_file(tmp_path / "data" / name, content)
    result = CorpusResult(corpus)
    assert (result.pairs, result.dropped) == (PAIRS, [])
    assert f"{name}: skipped" in result.report or f"not read: {name}" in result.report
    assert f"data/{name}" not in result.report  # Notes are cached by content.


def test_directory_with_corrupt_file_or_missing_side_is_rejected(tmp_path):
    write_file(tmp_path / "c.de", "Hund\n")
    with pytest.raises(UsageError, match="has no parallel file"):
        read_pairs(tmp_path)
    write_file(tmp_path / "c.en", "dog\n")
    write_file(tmp_path / "cut.tmx", make_tmx([[("de", "Katze"), ("en", "cat")]])[:-30])
    with pytest.raises(UsageError, match=r"cut\.tmx"):
        read_pairs(tmp_path)
