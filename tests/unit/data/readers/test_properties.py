"""No reader pairs a source with the wrong target, or loses a pair without reporting it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_mlo.errors import UsageError
from tests.helpers import corpus_files as files
from tests.helpers.corpus_files import CorpusResult, write_file

SPECIAL_STRINGS = [
    *"\"',;|\\&<>{}[]#= ä字😀\u2028\x85\xa0",
    *["a", "null", "NaN", "007", '""', "&amp;", "</seg>", "<!--", "|||", "de", "en", "source", "msgstr"],
]
# Each format with the control characters that it can contain within a segment.
FORMATS = {
    files.write_parallel_text: "\t\r",
    files.write_gzipped_text: "\t\r",
    files.write_talks: "\t\r",
    files.write_raw_tsv: "\r",
    files.write_spreadsheet: "\t\r\n",
    files.write_semicolon_csv: "\t\r\n",
    files.write_json_lines: "\t\r\n",
    files.write_json_array: "\t\r\n",
    files.write_parquet: "\t\r\n",
    files.write_tmx: "\t\n",
    files.write_xliff: "\t",
    files.write_sgml: "\t",
    files.write_wmt_xml: "\t",
    files.write_po: "\t\r\n",
    files.write_mo: "\t\r\n",
}


def generate_noise(controls=""):
    # A CR must not precede an LF: CRLF is one line ending, even within a CSV cell.
    control_strings = [mark.replace("\r", "\r-") for mark in controls]
    return st.lists(st.sampled_from([*SPECIAL_STRINGS, *control_strings]), max_size=4).map("".join)


@st.composite
def generate_corpus(draw, controls=""):
    """Both sides carry the pair's number, and one side may be blank. The first pair is always complete."""
    pairs = []
    for number in range(draw(st.integers(1, 7))):
        sides = [
            f"{draw(generate_noise())}{mark}{number}{draw(generate_noise(controls))}.{draw(generate_noise())}"
            for mark in "ST"
        ]
        if number and (blank := draw(st.sampled_from([None, None, 0, 1]))) is not None:
            sides[blank] = draw(st.sampled_from(["", "  "]))
        pairs.append(tuple(sides))
    return pairs


def select_complete_pairs(pairs):
    return [(source.strip(), target.strip()) for source, target in pairs if source.strip() and target.strip()]


@pytest.mark.parametrize("writer", FORMATS, ids=lambda writer: writer.__name__)
@given(data=st.data())
def test_every_pair_is_preserved_or_reported(writer, tmp_path_factory, data):
    pairs = data.draw(generate_corpus(FORMATS[writer]))
    result = CorpusResult(writer(tmp_path_factory.mktemp("corpus"), pairs))
    retained_pairs = result.pairs[1:] if writer is files.write_talks else result.pairs
    assert retained_pairs == select_complete_pairs(pairs)
    if writer is files.write_mo:  # An untranslated message is not compiled.
        pairs = [pair for pair in pairs if pair[0]]
    assert len(result.dropped) == len(pairs) - len(retained_pairs)
    assert not result.dropped or f"{len(result.dropped)} dropped of" in result.report


@given(pairs=generate_corpus("\t\r"))
def test_reported_lines_match_dropped_pairs(tmp_path_factory, pairs):
    result = CorpusResult(files.write_parallel_text(tmp_path_factory.mktemp("corpus"), pairs))
    assert [line for line, _ in result.dropped] == [
        n for n, pair in enumerate(pairs, start=1) if not select_complete_pairs([pair])
    ]


@given(pairs=generate_corpus(), data=st.data())
def test_missing_line_is_rejected(tmp_path_factory, pairs, data):
    pairs = select_complete_pairs(pairs)
    directory = tmp_path_factory.mktemp("corpus")
    corpus = files.write_parallel_text(directory, pairs)
    del pairs[data.draw(st.integers(0, len(pairs) - 1))]
    write_file(directory / "corpus.en", "".join(f"{target}\n" for _, target in pairs))
    with pytest.raises(UsageError, match=f"{len(pairs)} lines"):
        CorpusResult(corpus)


@given(
    pairs=generate_corpus("\n"),
    delimiter=st.sampled_from(",;\t|"),
    order=st.permutations(range(3)),
    header=st.sampled_from([("de", "en"), ("DE-de", "en_GB"), ("German", "English"), ("Source", "Target")]),
    above=st.sampled_from(["", "My export\r\n", "My export\r\n\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_table_variants_give_same_pairs(tmp_path_factory, pairs, delimiter, order, header, above, encoding):
    rows = [(*header, "Notes"), *((*pair, "checked") for pair in pairs)]
    lines = (delimiter.join('"' + row[column].replace('"', '""') + '"' for column in order) for row in rows)
    path = write_file(tmp_path_factory.mktemp("corpus") / "c.csv", above + "\r\n\r\n".join(lines), encoding)
    assert CorpusResult(path).pairs == select_complete_pairs(pairs)


@given(pairs=generate_corpus(), note=st.sampled_from(["", "\t", "\tchecked"]), data=st.data())
def test_tab_in_source_never_shifts_target(tmp_path_factory, pairs, note, data):
    pairs = select_complete_pairs(pairs)
    position = data.draw(st.integers(0, len(pairs)))
    rows = [f"{source}\t{target}{note}" for source, target in pairs]
    rows.insert(position, f"first half\tsecond half\tits target{note}")
    header = "de\ten" + "\tnotes" * bool(note)
    result = CorpusResult(
        write_file(tmp_path_factory.mktemp("corpus") / "c.tsv", "\n".join([header, *rows])), quoting="none"
    )
    assert result.pairs == pairs
    assert [line for line, _ in result.dropped] == [position + 2]
