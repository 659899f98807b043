import gzip
import json

import pytest

from hf_mlo.data.readers.json_values import MAX_NESTING_DEPTH
from hf_mlo.errors import UsageError
from hf_mlo.utils.text_io import MAX_SEGMENT_BYTES
from tests.helpers.corpus_files import (
    PAIRS,
    CorpusResult,
    read_entries,
    read_pairs,
    write_file,
    write_json_lines,
    write_parquet,
)

TWO_PAIRS = [("Hund", "dog"), ("Katze", "cat")]
FLAT_RECORDS = [{"de": source, "en": target} for source, target in TWO_PAIRS]


def format_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def write_json(tmp_path):
    return lambda text, name="c.json": write_file(tmp_path / name, text)


@pytest.mark.parametrize(
    "text",
    [
        format_json_lines(FLAT_RECORDS),
        format_json_lines({"id": 1, "source": "web", "translation": record} for record in FLAT_RECORDS),
        format_json_lines({"pair": record} for record in FLAT_RECORDS),
        format_json_lines({"EN-us": {"text": target}, "de_DE": {"text": source}} for source, target in TWO_PAIRS),
        format_json_lines({"tgt": target, "src": source} for source, target in TWO_PAIRS),
        format_json_lines(
            {"source": en, "target": de, "source_lang": "en", "target_lang": "de"} for de, en in TWO_PAIRS
        ),
        format_json_lines({"translation": {"language": ["de", "en"], "translation": pair}} for pair in TWO_PAIRS),
        format_json_lines(TWO_PAIRS),
        "// exported\n```json\n" + format_json_lines(FLAT_RECORDS).replace("\n", "\r\n\r\n") + "```",
        "".join(json.dumps(record, indent=2) for record in FLAT_RECORDS),
        json.dumps(FLAT_RECORDS),
        json.dumps([["en", "de"], *(pair[::-1] for pair in TWO_PAIRS)]),
        json.dumps({"version": 1, "data": FLAT_RECORDS}, indent=2),
        json.dumps({"de": ["Hund", "Katze"], "en": ["dog", "cat"]}),
        json.dumps({"de": {"0": "Hund", "1": "Katze"}, "en": {"1": "cat", "0": "dog"}}),
        json.dumps({"columns": ["en", "de"], "index": [0, 1], "data": [pair[::-1] for pair in TWO_PAIRS]}),
        json.dumps(dict(enumerate(FLAT_RECORDS))),
    ],
)
def test_json_layouts(write_json, text):
    result = CorpusResult(write_json(text))
    assert (result.pairs, result.dropped) == (TWO_PAIRS, [])


def test_json_single_record_is_not_unwrapped(write_json):
    assert (
        read_pairs(write_json(format_json_lines([{"translation": FLAT_RECORDS[0], "tags": [{"a": 1}], "meta": {}}])))
        == TWO_PAIRS[:1]
    )


def test_json_key_matches_code_without_region(tmp_path):
    assert read_pairs(write_json_lines(tmp_path, PAIRS), "de_DE", "en_XX") == PAIRS


def test_json_drops_missing_and_non_text_values(write_json):
    rows = ['{"en":"a"}', '{"de":null,"en":"b"}', '{"de":"null","en":1.50}', '{"de":true,"en":"c"}']
    result = CorpusResult(write_json("\n".join([*rows, r'{"de":"\ud800","en":"d"}', '{"de":NaN,"en":"e"}', "null"])))
    assert result.pairs == [("null", "1.50")]
    assert [line for line, _ in result.dropped] == [1, 2, 4, 5, 6, 7]


def test_json_target_list_gives_references(write_json):
    assert read_entries(write_json(format_json_lines([{"de": "a", "en": ["A", "Ah"]}]))) == [("a", "A", "Ah")]


def test_json_single_line_array_may_exceed_segment_limit(write_json):
    records = [{"de": f"{number} " + "ä" * 500, "en": str(number)} for number in range(500)]
    text = json.dumps(records)
    assert len(text) > MAX_SEGMENT_BYTES
    assert read_pairs(write_json(text)) == [(record["de"], record["en"]) for record in records]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_json_lines(FLAT_RECORDS) + '{"de": "a", "en"\n' + format_json_lines(FLAT_RECORDS), "starts on line 3"),
        (format_json_lines(FLAT_RECORDS) + '{"de": "a', "line 3: not valid JSON"),
        (json.dumps(FLAT_RECORDS)[:-1], "truncated"),
        (format_json_lines([{"translation": {"de": "a", "fr": "b"}}]), r"'translation\.de', 'translation\.fr'"),
        (json.dumps({"de": ["a", "b"], "en": ["A"]}), "2 under 'de' but 1 under 'en'"),
        (json.dumps({"train": FLAT_RECORDS, "test": FLAT_RECORDS}), "train, test"),
        (json.dumps(["a", "b", "c"]), "no usable pair"),
        ('{"a":' * 5000, "nested too deeply"),
        (format_json_lines(FLAT_RECORDS).encode() + '{"de": "ü"}'.encode("cp1252"), "line 3.*--encoding"),
        (
            format_json_lines([FLAT_RECORDS[0], {"de": "a" * (MAX_SEGMENT_BYTES + 1), "en": "b"}]),
            "line 2: a segment is longer",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_invalid_json_is_rejected(write_json, text, message):
    with pytest.raises(UsageError, match=message):
        read_pairs(write_json(text))


@pytest.mark.parametrize("depth", [MAX_NESTING_DEPTH + 2, 5000, 1_000_000])
@pytest.mark.parametrize(("opening", "closing"), [('{"a":', "}"), ("[", "]")])
def test_json_rejects_well_formed_deep_nesting(write_json, depth, opening, closing):
    with pytest.raises(UsageError, match=f"line 1: JSON nested too deeply.*{MAX_NESTING_DEPTH} levels"):
        read_pairs(write_json(opening * depth + "1" + closing * depth))


def test_json_accepts_nesting_at_limit(write_json):
    wrapper_count = MAX_NESTING_DEPTH - 2
    assert read_pairs(write_json('{"a":' * wrapper_count + json.dumps(FLAT_RECORDS) + "}" * wrapper_count)) == TWO_PAIRS


def test_json_nesting_ignores_brackets_in_strings(write_json):
    source = '\\"' + "[{" * MAX_NESTING_DEPTH
    assert read_pairs(write_json(format_json_lines([{"de": source, "en": "a"}]))) == [(source, "a")]


def test_column_flags_select_nested_keys(write_json):
    text = format_json_lines({"q": {"a": source}, "r": target} for source, target in TWO_PAIRS)
    assert read_pairs(write_json(text), source_column="q.a", target_column="r") == TWO_PAIRS


def test_parquet_reads_compressed_and_rejects_corrupt_file(tmp_path, write_json):
    content = write_parquet(tmp_path, PAIRS).read_bytes()
    assert read_pairs(write_json(gzip.compress(content), "d.parquet.gz")) == PAIRS
    with pytest.raises(UsageError, match="not a valid Parquet file"):
        read_pairs(write_json(content[:-9], "e.parquet"))
