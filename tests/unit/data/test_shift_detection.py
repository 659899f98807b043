"""False alarms and detection rates of the search for shifted lines."""

from random import Random

import pytest

from hf_mlo.data.shift_detection import (
    describe_shifts,
    extract_features,
    find_bilingual_shifts,
    find_monolingual_shifts,
)
from hf_mlo.data.synthetic import generate_synthetic_pairs
from hf_mlo.utils.text_io import read_lines

PAIRS = list(generate_synthetic_pairs("train"))[:1000]
GERMAN, ENGLISH = map(list, zip(*PAIRS, strict=True))
OFFSETS = (-3, -2, -1, 1, 2, 3)


def shift_lines(lines, start, stop, offset):
    """Return `lines`, with those from `start` to `stop` rotated by `offset`."""
    shifted_range = lines[start:stop]
    return lines[:start] + shifted_range[-offset:] + shifted_range[:-offset] + lines[stop:]


def find_shifts(sources, targets):
    return find_bilingual_shifts(extract_features(sources, targets))


def degrade_lines(lines, error_rate):
    """Simulate a model's output: replace `error_rate` of the words, and truncate or repeat each line."""
    rng, vocabulary = Random(0), " ".join(lines).split()
    resized_lines = [(words * 5)[: round(len(words) * rng.lognormvariate(0, 0.3))] for words in map(str.split, lines)]
    return [
        " ".join(rng.choice(vocabulary) if rng.random() < error_rate else word for word in words)
        for words in resized_lines
    ]


@pytest.mark.parametrize("offset", [*OFFSETS, 10])
@pytest.mark.parametrize(("start", "stop"), [(0, 1000), (0, 100), (400, 460), (900, 1000)])
def test_shift_is_found_with_its_range(start, stop, offset):
    (shift,) = find_shifts(GERMAN, shift_lines(ENGLISH, start, stop, offset))
    assert shift == (pytest.approx(start, abs=15), pytest.approx(stop, abs=15), offset)


def test_ranges_are_joined_across_blocks_and_listed_in_order():
    rng = Random(0)
    lines = [str(number) + "x" * rng.randrange(10, 300) for number in range(10_000)]
    shifts = find_shifts(lines, shift_lines(shift_lines(lines, 3000, 9000, 2), 100, 200, -1))
    assert shifts == [pytest.approx((100, 200, -1), abs=5), pytest.approx((3000, 9000, 2), abs=5)]
    description = describe_shifts(shifts * 4, range(1, 10_001), "a", "b")
    assert "line N of a matches line N-1 of b" in description and "3 more ranges" in description


@pytest.mark.parametrize(
    "pairs",
    [
        PAIRS,
        PAIRS[:7],
        sorted(PAIRS, key=lambda pair: len(pair[0])),
        sorted(PAIRS, key=lambda pair: len(pair[1])),
        list(zip(GERMAN, reversed(ENGLISH), strict=True)),
        [(source.split()[-1], target.split()[-1]) for source, target in PAIRS],
        [("Schaltfläche", "Button"), ("Tor", "City gate"), ("Uhrzeit", "Time")] * 300,
        [
            (f"{german} {number}", f"{english} {number}")
            for number in Random(0).sample(range(10**4), 300)
            for german, english in [("Aufenthaltsgenehmigung", "Visa"), ("Vgl.", "Compare this with page")]
        ],
        [("", "")] * 100,
    ],
    ids=["aligned", "tiny", "source_sorted", "target_sorted", "unrelated", "words", "repeated", "templates", "blank"],
)
def test_unshifted_pairs_raise_no_alarm(pairs):
    sources, targets = zip(*pairs, strict=True)
    assert find_shifts(sources, targets) == find_shifts(targets, sources) == []


@pytest.mark.parametrize("error_rate", [0.3, 0.9, 1])
@pytest.mark.parametrize("references", [ENGLISH, sorted(ENGLISH, key=len)], ids=["unsorted", "sorted"])
def test_weak_output_raises_no_alarm(references, error_rate):
    assert find_monolingual_shifts(references, degrade_lines(references, error_rate)) == []


@pytest.mark.parametrize("offset", OFFSETS)
def test_shared_words_reveal_shift_in_sorted_text(offset):
    references = sorted(ENGLISH[:200], key=len)
    (shift,) = find_monolingual_shifts(references, shift_lines(degrade_lines(references, 0.3), 100, 130, offset))
    assert shift.offset == offset


@pytest.mark.parametrize(
    "pattern",
    [
        "europarl-en-fr/test.*.gz",
        "multi30k/val.[de]*.gz",
        "news-en-fr/news-commentary-v8.*.gz",
        "news-en-zh/train.wmt20-22.*.gz",
        "sorbian/dsb/train.*.gz",
        "ted-de-en/tst2013.*",
    ],
)
def test_real_corpus_raises_alarm_only_if_shifted(real_data, pattern):
    sides = [list(read_lines(path)) for path in sorted(real_data.glob(pattern))]
    for sources, targets in (sides, sides[::-1]):
        assert find_shifts(sources, targets) == find_shifts(sources[:200], targets[:200]) == []
        for index, offset in enumerate(OFFSETS):
            shifted_targets = shift_lines(targets[:1000], 150 * index, 150 * index + 100, offset)
            assert [shift.offset for shift in find_shifts(sources[:1000], shifted_targets)] == [offset]


@pytest.mark.parametrize(
    ("reference_path", "hypothesis_path"),
    [
        ("iwslt16-multibleu/tst2013.ref.en", "iwslt16-multibleu/tst2013.hyp.E02.en"),
        ("wmt15-nltk/ref.ru", "wmt15-nltk/google.ru"),
        ("wmt22/de-en.ref.A.en", "wmt22/de-en.hyp.PROMT.en"),
        ("wmt22/en-zh.ref.A.zh", "wmt22/en-zh.hyp.Online-B.zh"),
    ],
)
def test_real_output_raises_alarm_only_if_shifted(real_data, reference_path, hypothesis_path):
    references, hypotheses = (
        list(read_lines(real_data / "metrics" / path)) for path in (reference_path, hypothesis_path)
    )
    assert find_monolingual_shifts(references, hypotheses) == []
    (shift,) = find_monolingual_shifts(references, [*hypotheses[:-50], *hypotheses[-49:], ""])
    assert shift.offset == -1
