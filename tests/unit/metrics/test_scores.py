import sys
import tracemalloc
from random import Random

import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from hf_mlo.errors import UsageError
from hf_mlo.metrics import scores
from hf_mlo.metrics.scores import METRIC_NAMES, ScoreOptions, compute_score

ENGLISH = ScoreOptions("en")
HYPOTHESES = ["the cat sat on a mat", "a dog runs fast"]
FIRST_REFERENCES = ["the cat sat on the mat", "a dog runs in the park"]
SECOND_REFERENCES = ["a cat is on a mat", "the dog runs very fast"]


def score_sentence(name, hypothesis, reference, language="en", **options):
    return compute_score(name, [hypothesis], [[reference]], ScoreOptions(language, **options))


# The expected values are the output of mteval-v13a.pl and multi-bleu.perl.
@pytest.mark.parametrize(
    ("hypotheses", "streams", "nist", "multi_bleu"),
    [
        (HYPOTHESES, [FIRST_REFERENCES], 2.5274, 40.94),
        (HYPOTHESES, [FIRST_REFERENCES, SECOND_REFERENCES], 4.0547, 55.92),
        (HYPOTHESES[1:], [FIRST_REFERENCES[1:]], 0.9694, 0),
        (["it ended 0 to 1 today"], [["it ended 0 to 1 today"]], 3.1020, 100),
    ],
)
def test_nist_and_multi_bleu_match_perl_scripts(hypotheses, streams, nist, multi_bleu):
    references = list(zip(*streams, strict=True))
    assert compute_score("nist", hypotheses, references, ENGLISH).score == pytest.approx(nist, abs=5e-5)
    assert compute_score("multi_bleu", hypotheses, references, ENGLISH).score == pytest.approx(multi_bleu, abs=5e-3)


sentences = st.lists(st.sampled_from(["a", "A", "cat", "sat,", "Œuf", "{x}", "."]), max_size=9).map(" ".join)


@pytest.mark.parametrize("name", ["bleu", "chrf", "ter"])
@given(st.lists(st.tuples(sentences, sentences, st.none() | sentences), min_size=1, max_size=5))
def test_score_and_signature_match_sacrebleu_for_any_reference_count(name, rows):
    # A blank reference is ignored if the sentence has another. sacrebleu expects None for a missing reference.
    hypotheses, *streams = zip(
        *([row[0], *(text or None for text in row[1:])] if any(row[1:]) else row for row in rows), strict=True
    )
    metric = getattr(sacrebleu, name.upper())()
    expected = metric.corpus_score(hypotheses, streams).score
    references = [[text for text in row[1:] if text is not None] for row in rows]
    assert compute_score(name, hypotheses, references, ENGLISH) == (
        pytest.approx(expected),
        str(metric.get_signature()),
    )


@pytest.mark.parametrize("language", ["zh", "zh_CN", "zho_Hans", "cmn", "yue_Hant"])
def test_chinese_is_split_into_characters(language):
    hypothesis, reference = "我们今天下午去公园散步。", "我们今天下午去公园跑步。"
    bleu = score_sentence("bleu", hypothesis, reference, language)
    assert bleu.score > 70
    assert "tok:zh" in bleu.signature
    assert score_sentence("ter", hypothesis, reference, language).score == pytest.approx(100 / 12)
    assert score_sentence("nist", hypothesis, reference, language).score > 3
    assert score_sentence("bleu", hypothesis, reference, language, tokenize="13a").score == 0


def test_thai_is_split_into_characters():
    assert score_sentence("bleu", "วันนี้อากาศดีมาก", "วันนี้อากาศดี", "tha_Thai").score > 70


@pytest.mark.parametrize(
    ("language", "prefix"),
    [("th", "แมวนอนอยู่บนโต๊ะ"), ("km", "ខ្ញុំទៅផ្សារជាមួយ"), ("dz", "དེ་རིང་ང་ཁྲོམ་"), ("shn", "မႂ်ႇသုင်ၶႃႈယူႇလီ")],
)
def test_ter_counts_characters_if_references_have_no_spaces(language, prefix):
    ter = score_sentence("ter", prefix + prefix[0], prefix + prefix[1], language)
    assert ter.score == pytest.approx(100 / (len(prefix) + 1)) and "|tok:char|" in ter.signature


def test_ter_counts_words_in_segmented_thai():
    ter = score_sentence("ter", "แมว นอน บน โต๊ะ", "แมว นอน ใต้ โต๊ะ", "th")
    assert ter.score == 25 and "|tok:tercom|" in ter.signature


@pytest.mark.parametrize("name", METRIC_NAMES)
@pytest.mark.parametrize("blank", ["", " \t"])
def test_blank_reference_is_ignored_if_another_exists(name, blank):
    result = compute_score(
        name,
        HYPOTHESES,
        [[FIRST_REFERENCES[0], SECOND_REFERENCES[0]], [blank, FIRST_REFERENCES[1] + " all day long"]],
        ENGLISH,
    )
    assert result == compute_score(
        name,
        HYPOTHESES,
        [[FIRST_REFERENCES[0], SECOND_REFERENCES[0]], [FIRST_REFERENCES[1] + " all day long"]],
        ENGLISH,
    )
    assert result.signature.startswith("nrefs:var|")


@pytest.mark.parametrize("name", ["bleu", "chrf", "multi_bleu", "nist"])
def test_memory_does_not_grow_with_ngram_count(name):
    rng = Random(0)
    lines = [" ".join(str(rng.randrange(999)) for _ in range(30)) for _ in range(300)]
    compute_score(name, lines[:1], [lines[:1]], ENGLISH)
    tracemalloc.start()
    compute_score(name, lines, [[line] for line in lines], ENGLISH)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2500 * len(lines)  # Holding a line's n-grams would take over 10 kB.


def test_missing_mecab_falls_back_to_characters_unless_requested(monkeypatch, caplog):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    scores._select_tokenizer_name.cache_clear()
    assert "tok:char" in score_sentence("bleu", "犬が走る。", "犬が走る。", "jpn_Jpan").signature
    assert "sacrebleu[ja]" in caplog.text
    with pytest.raises(UsageError, match=r"sacrebleu\[ja\]"):
        score_sentence("bleu", "犬", "犬", "ja", tokenize="ja-mecab")
    scores._select_tokenizer_name.cache_clear()


@pytest.mark.parametrize("name", METRIC_NAMES)
def test_lowercase_ignores_case_and_appears_in_signature(name):
    reference = "Über den Wolken ist es schön"
    lowered = score_sentence(name, reference.lower(), reference, "de", lowercase=True)
    assert lowered.score == pytest.approx(score_sentence(name, reference, reference, "de").score)
    assert "|case:lc|" in lowered.signature


def test_nist_lowercases_only_ascii_by_default():
    assert score_sentence("nist", "A b c", "a b c") == score_sentence("nist", "a b c", "a b c")
    assert score_sentence("nist", "Ä b c", "ä b c") == score_sentence("nist", "x b c", "ä b c")


def test_multi_bleu_does_not_split_at_no_break_space():
    spaced = score_sentence("multi_bleu", "a b c d 5\u00a0km", "a b c d 5 km")
    assert spaced == score_sentence("multi_bleu", "a b c d x", "a b c d 5 km")


def test_moses_tokenizes_both_sides_before_lowercasing():
    pytest.importorskip("sacremoses")
    raw = "Mr. Smith's dog barks, and runs home.", "Mr. Smith's dog barks, then runs home."
    tokenized = "mr. smith 's dog barks , and runs home .", "mr. smith 's dog barks , then runs home ."
    result = score_sentence("multi_bleu", *raw, "en_GB", moses_tokenize=True, lowercase=True)
    assert result.score == score_sentence("multi_bleu", *tokenized).score != score_sentence("multi_bleu", *raw).score
    assert "tok:moses-en" in result.signature


def test_missing_sacremoses_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sacremoses", None)
    with pytest.raises(UsageError, match="`moses` extra"):
        score_sentence("multi_bleu", "a", "a", moses_tokenize=True)


def test_line_feed_scores_as_space():
    assert score_sentence("bleu", "pre-\nand post-war years", "pre- and post-war years").score == pytest.approx(100)


@pytest.mark.parametrize("name", METRIC_NAMES)
@pytest.mark.parametrize(("hypothesis", "reference"), [("", "a cat"), ("a cat", "")])
def test_blank_side_gets_worst_score(name, hypothesis, reference):
    assert score_sentence(name, hypothesis, reference).score == (100 if name == "ter" else 0)


@pytest.mark.parametrize(
    ("name", "hypotheses", "references", "message"),
    [
        ("meteor", ["a"], [["a"]], "Unknown metric 'meteor'"),
        ("bleu", ["a", "b"], [["a", "b"]], "2 translations for 1 sentences"),
        ("bleu", ["a"], ["a"], "list of one or more references"),
        ("bleu", ["a"], [[]], "list of one or more references"),
        ("bleu", "a", [["a"]], "as a list"),
        ("bleu", [], [], "no sentences"),
    ],
)
def test_malformed_input_is_rejected(name, hypotheses, references, message):
    with pytest.raises(UsageError, match=message):
        compute_score(name, hypotheses, references, ENGLISH)
