import bz2
import gzip
import lzma

import pytest

from hf_mlo.errors import UsageError
from hf_mlo.utils.text_io import MAX_SEGMENT_BYTES
from tests.helpers.corpus_files import PAIRS, CorpusResult, read_entries, read_pairs, write_file, write_parallel_text


def write_sides(directory, source, target, name="c"):
    write_file(directory / f"{name}.de", source)
    write_file(directory / f"{name}.en", target)
    return directory / name


@pytest.mark.parametrize("separator", ["\r", "\u2028", "\x85"])
def test_only_lf_and_crlf_end_lines(tmp_path, separator):
    corpus = write_sides(tmp_path, f"a{separator}b\nc\nd\n", f"A\r\nC\r\nD{separator}E\r\n")
    assert read_pairs(corpus) == [(f"a{separator}b", "A"), ("c", "C"), ("d", f"D{separator}E")]


def test_cr_ends_lines_in_file_without_lf(tmp_path):
    assert read_pairs(write_sides(tmp_path, "a\rb\r", "A\nB")) == [("a", "A"), ("b", "B")]


def test_empty_sides_are_dropped_with_line_numbers(tmp_path):
    result = CorpusResult(write_sides(tmp_path, "a\n\nc\nd\n", "A\nB\n\nD\n"))
    assert result.pairs == [("a", "A"), ("d", "D")]
    assert "2 dropped, an empty side: lines 2, 3" in result.report


def test_unequal_line_counts_error_names_files_and_counts(tmp_path):
    with pytest.raises(UsageError, match=r"c\.de has 10 lines but .*c\.en has 11 lines"):
        read_pairs(write_sides(tmp_path, "a\n" * 10, "A\n" * 11))


def test_trailing_blank_lines_are_noted(tmp_path):
    result = CorpusResult(write_sides(tmp_path, "a\nb\n\n \n", "A\nB"))
    assert result.pairs == [("a", "A"), ("b", "B")]
    assert "blank lines after line 2" in result.report


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_side_is_read(tmp_path, suffix, module):
    write_file(tmp_path / f"c.de.{suffix}", module.compress("grün\n".encode()))
    write_file(tmp_path / "c.en", "green\n")
    assert read_pairs(tmp_path / "c") == [("grün", "green")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_mark_selects_encoding(tmp_path, encoding):
    assert read_pairs(write_sides(tmp_path, "grün\n".encode(encoding), "green\n")) == [("grün", "green")]


def test_padding_and_inner_byte_order_marks_are_stripped(tmp_path):
    assert read_pairs(write_sides(tmp_path, " a \n\ufeffb\0\n", "A\nB\n")) == [("a", "A"), ("b", "B")]


def test_encoding_flag_is_required_and_ignored_for_utf8(tmp_path):
    corpus = write_sides(tmp_path, "rot\ngrün\n".encode("cp1252"), "red\n“green”\n")
    with pytest.raises(UsageError, match=r"c\.de, line 2.*--encoding"):
        read_pairs(corpus)
    assert read_pairs(corpus, encoding="cp1252") == [("rot", "red"), ("grün", "“green”")]


def test_unknown_encoding_is_rejected_for_utf8_files(tmp_path):
    with pytest.raises(UsageError, match="'ansii' is unknown"):
        read_pairs(write_sides(tmp_path, "grün\n", "“green”\n"), encoding="ansii")


def test_encoding_flag_is_ignored_for_utf8_after_long_ascii_prefix(tmp_path):
    result = CorpusResult(
        write_sides(tmp_path, "rot\n" * 20_000 + "grün", "red\n" * 20_000 + "green"), encoding="cp1252"
    )
    assert result.pairs[-1] == ("grün", "green")
    assert "valid UTF-8" in result.report


def test_line_over_limit_is_rejected(tmp_path):
    with pytest.raises(UsageError, match=r"line 2: longer than the limit"):
        read_pairs(write_sides(tmp_path, "a\n" + "b" * (MAX_SEGMENT_BYTES + 1), "A\nB"))


def test_extra_files_are_references(tmp_path):
    write_sides(tmp_path, "a\n", "A\n")
    reference_path = write_file(tmp_path / "other", "Ah\n")
    assert read_entries(f"{tmp_path}/c.de,{tmp_path}/c.en,{reference_path}") == [("a", "A", "Ah")]


def test_reversed_file_order_is_noted(tmp_path):
    corpus = write_parallel_text(tmp_path, PAIRS)
    assert "swapped" in CorpusResult(f"{corpus}.en,{corpus}.de").report
    assert "swapped" not in CorpusResult(f"{corpus}.de,{corpus}.en").report


def test_talks_omit_differing_metadata(tmp_path):
    source = '<doc docid="1">\n<url>u</url>\n<reviewer href="r">R</reviewer>\neins\n</doc>\n<doc docid="2">\nzwei\n'
    target = '<doc docid="1">\n<url>u</url>\none\n</doc>\n<doc docid="2">\n<title>T</title>\ntwo\n</doc>\n'
    assert read_pairs(write_sides(tmp_path, source, target)) == [("eins", "one"), ("zwei", "two")]


def test_talks_of_unequal_length_are_rejected(tmp_path):
    corpus = write_sides(tmp_path, "<url>1</url>\na\nb\n<url>2</url>\nc\n", "<url>1</url>\nA\n<url>2</url>\nB\nC\n")
    with pytest.raises(UsageError, match=r"c\.de, line 3 and .*c\.en, line 4"):
        read_pairs(corpus)


def test_placeholder_is_not_talk_metadata(tmp_path):
    assert read_pairs(write_sides(tmp_path, "<url> lesen\n", "<url> read\n")) == [("<url> lesen", "<url> read")]


def test_news_commentary_stays_aligned_despite_carriage_returns(real_data):
    result = CorpusResult(real_data / "news-en-fr/news-commentary-v8", "en", "fr")
    assert (len(result.pairs), len(result.dropped)) == (4986, 14)


@pytest.mark.parametrize(
    ("suffix", "text", "format_name"),
    [
        (".srt", "1\r\n00:00:01,000 --> 00:00:03,000\r\nWer?\r\n", "SRT subtitles"),
        (".txt", "\ufeff1\n00:00:01,000 --> 00:00:03,000\nWer?\n", "SRT subtitles"),
        (".vtt", "WEBVTT\n\n00:01.000 --> 00:03.000\nWer?\n", "WebVTT"),
        ("", "[Script Info]\nTitle: Wer?\n", "SubStation"),
        ("", '/* A button */\n"ok" = "Gut";\n', r"\.strings"),
        (".properties", "ok=Gut\n", r"\.properties"),
        (".yml", "de:\n  ok: Gut\n", r"\.yml"),
    ],
)
def test_unaligned_format_is_rejected_by_name(tmp_path, suffix, text, format_name):
    paths = [str(write_file(tmp_path / f"clip.{language}{suffix}", text)) for language in ("de", "en")]
    for corpus in (",".join(paths), paths[0]):
        with pytest.raises(UsageError, match=f"contains .*{format_name}.* unsupported format"):
            read_pairs(corpus)


def test_language_suffix_is_not_treated_as_format(tmp_path):
    write_file(tmp_path / "c.en", "dog\n")
    write_file(tmp_path / "c.arb", "كلب\n")
    assert read_pairs(tmp_path / "c", "en", "arb") == [("dog", "كلب")]


@pytest.mark.parametrize(
    ("source", "target", "pairs", "dropped"),
    [
        ("a b\n<range>\nc", "A\nB\nC", [("a b", "A B"), ("c", "C")], [2]),
        ("a b\n<range>\nc", "A\nB C\n<range>", [("a b c", "A B C")], [2, 3]),
        ("a b\n<range>\nc", "A B\n<range>\nC", [("a b", "A B"), ("c", "C")], [2]),
        ("a b\n<range>\nc", "A\n\nC", [("c", "C")], [1, 2]),
        ("<range>\nc", "B\nC", [("c", "C")], [1]),
        ("a\n<Bereich>", "A\n<range>", [("a", "A"), ("<Bereich>", "<range>")], []),
    ],
)
def test_verse_range_is_joined_on_both_sides(tmp_path, source, target, pairs, dropped):
    rows = "".join(
        f"{source_line}\t{target_line}\n"
        for source_line, target_line in zip(source.split("\n"), target.split("\n"), strict=True)
    )
    for corpus in (write_sides(tmp_path, source, target), write_file(tmp_path / "bible.tsv", rows)):
        result = CorpusResult(corpus)
        assert (result.pairs, [line for line, _ in result.dropped]) == (pairs, dropped)
