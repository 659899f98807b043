"""False alarms and detection of unrelated and displaced lines."""

from random import Random

import pytest

from hf_mlo.data.misalignment import describe_displaced_lines, describe_unrelated_lines
from hf_mlo.data.shift_detection import extract_features
from hf_mlo.data.synthetic import generate_synthetic_pairs
from hf_mlo.utils.text_io import read_lines


def generate_pairs(count, max_length):
    rng = Random(0)
    lengths = [rng.randrange(4, max_length) for _ in range(count)]
    return [
        (str(index).ljust(length, "a"), "b" * round(length * rng.lognormvariate(0, 0.2)))
        for index, length in enumerate(lengths)
    ]


PAIRS = generate_pairs(1000, 200)
ENGLISH = [target for _, target in generate_synthetic_pairs("train")]


def describe_pairs(pairs):
    sources, targets = zip(*pairs, strict=True)
    return describe_unrelated_lines(extract_features(sources, targets), range(1, len(sources) + 1), "a", "b")


def shift_targets(pairs, offset):
    return [(source, pairs[(index + offset) % len(pairs)][1]) for index, (source, _) in enumerate(pairs)]


def test_unrelated_range_is_named():
    pairs = [*PAIRS[:200], *shift_targets(PAIRS[200:600], 25), *PAIRS[600:]]
    assert describe_pairs(pairs).startswith("in lines 201 to 600, a and b do not correspond")


@pytest.mark.parametrize(
    "pairs",
    [
        PAIRS,
        sorted(PAIRS, key=lambda pair: len(pair[0])),
        sorted(PAIRS, key=lambda pair: len("".join(pair))),
        shift_targets(generate_pairs(1000, 22), 25),
        [(source.ljust(190), target.ljust(190)) for source, target in shift_targets(PAIRS, 25)],
        shift_targets(PAIRS[:20], 5) * 50,
        [(source, "") for source, _ in PAIRS],
    ],
    ids=["aligned", "source_sorted", "sum_sorted", "words", "uniform_length", "repeated", "blank"],
)
def test_lengths_without_evidence_raise_no_alarm(pairs):
    assert describe_pairs(pairs) == describe_pairs([pair[::-1] for pair in pairs]) == ""


@pytest.mark.parametrize("line_count", [20, 100, 500])
def test_fluent_output_that_ignores_source_raises_no_alarm(line_count):
    references = ENGLISH[:line_count]
    for hypotheses in (ENGLISH[-line_count:], (references[:4] * line_count)[:line_count], [""] * line_count):
        assert describe_displaced_lines(references, hypotheses, "ref", "hyp") == ""


@pytest.mark.parametrize(
    "pattern", ["europarl-en-fr/test.*.gz", "multi30k/val.[de]*.gz", "wmt-en-zh-test/newstest2018.*.gz"]
)
def test_real_corpus_raises_alarm_only_if_unrelated(real_data, pattern):
    pairs = list(zip(*(read_lines(path) for path in sorted(real_data.glob(pattern))), strict=True))
    assert describe_pairs(pairs) == describe_pairs(sorted(pairs, key=lambda pair: len(pair[0].split()))) == ""
    assert "do not correspond" in describe_pairs(shift_targets(pairs, 25)[:200])


@pytest.mark.parametrize("names", [("de-en.ref.A.en", "de-en.hyp.PROMT.en"), ("en-zh.ref.A.zh", "en-zh.ref.B.zh")])
def test_real_output_raises_alarm_only_if_displaced(real_data, names):
    references, hypotheses = (list(read_lines(real_data / "metrics/wmt22" / name)) for name in names)
    assert describe_displaced_lines(references, hypotheses, "ref", "hyp") == ""
    shifted_hypotheses = [*hypotheses[:-150], *hypotheses[-135:], *[""] * 15]
    assert "line N-15 of hyp" in describe_displaced_lines(references, shifted_hypotheses, "ref", "hyp")
    assert "different order" in describe_displaced_lines(references, sorted(hypotheses, key=len), "ref", "hyp")
