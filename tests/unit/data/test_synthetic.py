import re
from itertools import combinations

import pytest

from hf_mlo.data import synthetic
from hf_mlo.data.synthetic import generate_synthetic_pairs
from hf_mlo.errors import UsageError

SPLITS = {split: generate_synthetic_pairs(split) for split in ("train", "validation", "test")}
GERMAN = "\n".join(german for german, _ in SPLITS["train"])


def collect_words(pairs, side):
    return {word for pair in pairs for word in re.findall(r"\w+", pair[side].lower())}


def test_splits_have_expected_sizes_and_form():
    assert [len(set(pairs)) for pairs in SPLITS.values()] == [6000, 200, 300]
    for pair in SPLITS["train"]:
        assert all(re.fullmatch(r"[A-Z]\w+(,? \w+){1,13}\.|A( \w+){1,13}\.", side) for side in pair), pair


@pytest.mark.parametrize("side", [0, 1])
def test_held_out_splits_have_new_sentences_and_known_words(side):
    for first, second in combinations(SPLITS.values(), 2):
        assert {pair[side] for pair in first}.isdisjoint(pair[side] for pair in second)
    assert collect_words(SPLITS["validation"] + SPLITS["test"], side) <= collect_words(SPLITS["train"], side)


def test_generation_is_deterministic():
    generate_synthetic_pairs("test").clear()
    assert generate_synthetic_pairs("test") == SPLITS["test"]
    synthetic._generate_splits.cache_clear()
    assert generate_synthetic_pairs("test") == SPLITS["test"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (r"^(\w+ klein\w+) Hund\b", {"Der kleine", "Ein kleiner"}),
        (r"^(\w+ klein\w+) Kind\b", {"Das kleine", "Ein kleines"}),
        (r"^\w+ \w+ sieht (\w+) (?:Hund|Mann)\b", {"den", "einen"}),
        (r"^\w+ \w+ (?:hilft|folgt) (\w+) (?:Frau|Katze|Mutter)\b", {"der", "einer"}),
        (r"(?:den|dem|einen|einem) (Jungen?)\b", {"Jungen"}),
        (r"\b(im|in \w+) Garten", {"im", "in einem"}),
        (r"^(\w+) sieht (?:der|die|das) ", {"Heute", "Jetzt", "Nun", "Manchmal"}),
        (r", (?:weil|dass) .*\b(?:sieht|kann|ist)\b(.)", {"."}),
    ],
)
def test_german_agreement_and_word_order(pattern, expected):
    assert set(re.findall(pattern, GERMAN, re.MULTILINE)) == expected


def test_synonyms_share_translation_and_english_articles_agree():
    pairs = dict(SPLITS["train"])
    assert pairs["Das Auto."] == pairs["Der Wagen."] == "The car."
    assert not any(re.search(r"\b(a [aeiou]|an [^aeiou])", english.lower()) for english in pairs.values())


def test_unknown_split_is_rejected():
    with pytest.raises(UsageError, match="validation"):
        generate_synthetic_pairs("dev")
