"""Shifted lines, copied sentences and swapped sides, in `hf-mlo corpus` and in the sets of a run."""

import re
from random import Random

import pytest

from hf_mlo.cli import main
from hf_mlo.data.arguments import DataArguments
from hf_mlo.data.copy_detection import is_copied_sentence
from hf_mlo.data.splits import load_splits
from hf_mlo.data.synthetic import generate_synthetic_pairs
from hf_mlo.errors import UsageError
from tests.helpers.corpus_files import write_file

GERMAN, ENGLISH = map(list, zip(*list(dict(generate_synthetic_pairs("train")).items())[:300], strict=True))
SHIFTED_ENGLISH = [*ENGLISH[:100], *ENGLISH[101:280], ENGLISH[100], *ENGLISH[280:]]
PARAGRAPHS = [
    [" ".join(side[index : index + Random(index).randint(1, 5)]) for index in range(300)] for side in (GERMAN, ENGLISH)
]
PARTLY_COPIED_ENGLISH = [*GERMAN[:60], *ENGLISH[60:]]


@pytest.fixture
def write_corpus(tmp_path):
    def write_sides(sources, targets):
        sides = {"first": sources, "second": targets}
        return ",".join(str(write_file(tmp_path / name, "\n".join(lines))) for name, lines in sides.items())

    return write_sides


@pytest.fixture
def load_texts(tmp_path):
    def load_split(corpus, split="train", languages=("de", "en"), **options):
        args = DataArguments(source_lang=languages[0], target_lang=languages[1], **{f"{split}_file": corpus}, **options)
        requested_splits = {name: name == split for name in ("train", "validation", "test")}
        (text_set,) = load_splits(args, **requested_splits, cache_dir=str(tmp_path / "cache")).get_sets(split)
        return text_set.texts

    return load_split


def run_corpus_command(capsys, corpus, *flags):
    assert main(["corpus", corpus, "--source_lang", "de", "--target_lang", "en", *flags]) == 0
    return capsys.readouterr()


def test_corpus_command_names_shifted_lines(write_corpus, capsys):
    corpus = write_corpus(GERMAN, SHIFTED_ENGLISH)
    pattern = r"second: lines (\d+) to (\d+) are shifted: line N of the source matches line N-1 of the target"
    line_range = re.search(pattern, run_corpus_command(capsys, corpus).err).groups()
    assert list(map(int, line_range)) == pytest.approx([101, 280], abs=3)
    assert run_corpus_command(capsys, corpus, "--trust_data").err == ""


@pytest.mark.parametrize("split", ["train", "validation", "test"])
@pytest.mark.parametrize(
    ("sides", "message"), [((GERMAN, SHIFTED_ENGLISH), "are shifted"), ((ENGLISH, GERMAN), "look swapped")]
)
def test_misaligned_set_needs_trust_data(write_corpus, load_texts, split, sides, message):
    corpus = write_corpus(*sides)
    assert len(load_texts(corpus, split, trust_data=True)) == 300
    for _ in range(2):  # The second call reads the cache.
        with pytest.raises(UsageError, match=f"{message}.*--trust_data"):
            load_texts(corpus, split)


@pytest.mark.parametrize(
    ("sides", "message"),
    [
        ((PARAGRAPHS[0], PARAGRAPHS[1][25:] + PARAGRAPHS[1][:25]), "lines 1 to 300, .* do not correspond"),
        ((GERMAN, [line.replace("e", "e@@ ", 1) for line in ENGLISH]), "the target has the subword mark '@@'"),
        ((GERMAN[:260] + ENGLISH[260:], ENGLISH[:260] + GERMAN[260:]), "look swapped"),
    ],
    ids=["large_offset", "subwords", "partly_swapped"],
)
def test_corpus_error_is_reported_and_needs_trust_data(write_corpus, load_texts, capsys, sides, message):
    corpus = write_corpus(*sides)
    assert re.search(message, run_corpus_command(capsys, corpus).err)
    with pytest.raises(UsageError, match=f"{message}.*--trust_data"):
        load_texts(corpus)
    assert len(load_texts(corpus, trust_data=True)) == 300


def test_lengths_need_not_correlate_within_one_language(write_corpus, load_texts):
    assert len(load_texts(write_corpus(PARAGRAPHS[1], PARAGRAPHS[1][::-1]), languages=("en", "en"))) == 300


@pytest.mark.parametrize("template", ["@@", "## {}", "{} ## Notes", "@@ -1,2 +1,2 @@ {}"])
def test_marks_in_ordinary_text_are_accepted(write_corpus, load_texts, template):
    sides = ([*map(template.format, lines[:50]), *lines[50:]] for lines in (GERMAN, ENGLISH))
    assert len(load_texts(write_corpus(*sides))) == 300


def test_shift_is_rejected_with_holdout(write_corpus, load_texts):
    with pytest.raises(UsageError, match="are shifted"):
        load_texts(write_corpus(GERMAN, SHIFTED_ENGLISH), validation_holdout=20)


@pytest.mark.parametrize("languages", [("de", "hsb"), ("gsw", "en")])
def test_one_known_language_reveals_swap(write_corpus, load_texts, languages):
    assert len(load_texts(write_corpus(GERMAN, ENGLISH), languages=languages)) == 300
    with pytest.raises(UsageError, match="look swapped"):
        load_texts(write_corpus(ENGLISH, GERMAN), languages=languages)


def test_copies_are_dropped_from_training_only(write_corpus, load_texts, capsys):
    sentences = [f"Die Lehrerin kauft {count} Äpfel." for count in range(60)]
    corpus = write_corpus([*sentences, "New York", *GERMAN], [*sentences, "New York", *ENGLISH])
    assert "60 dropped, the target is a copy of the source" in run_corpus_command(capsys, corpus).out
    assert "Corpus: 361 pairs\n" in run_corpus_command(capsys, corpus, "--keep_all").out
    assert list(load_texts(corpus)["source"]) == ["New York", *GERMAN]
    assert len(load_texts(corpus, "test")) == len(load_texts(corpus, trust_data=True)) == 361


@pytest.mark.parametrize(
    ("languages", "targets"),
    [
        (("de", "de"), PARTLY_COPIED_ENGLISH),
        (("de_DE", "de_CH"), GERMAN),
        (("hr", "bs"), GERMAN),
        (("src", "tgt"), GERMAN),
        (("de", "gsw"), [sentence.replace("ein", "en") for sentence in GERMAN]),
    ],
)
def test_copies_are_kept_between_close_variants(write_corpus, load_texts, languages, targets):
    assert len(load_texts(write_corpus(GERMAN, targets), languages=languages)) == 300


def test_corpus_of_only_copies_is_rejected(write_corpus, load_texts):
    sentences = [f"Die Lehrerin kauft {count} Äpfel." for count in range(20)]
    with pytest.raises(UsageError, match=r"(?s)no usable pair.*copy of the source \(--trust_data"):
        load_texts(write_corpus(sentences, sentences))


@pytest.mark.parametrize(
    "sentence",
    [
        "Der Bäcker findet das Fahrrad.",
        "“Where did you put the keys?”",
        "THE ROAD IS CLOSED UNTIL MAY.",
        "we missed the last train home",
        "Мы опоздали на последний поезд.",
        "我们今天下午去公园散步。",
        "हम आज शाम पार्क जाएंगे।",
        "วันนี้ตอนบ่ายเราจะไปเดินเล่นที่สวนสาธารณะกัน",
    ],
)
def test_sentence_counts_as_copy(sentence):
    assert is_copied_sentence(sentence, sentence)
    assert is_copied_sentence(sentence, f"{sentence[:-1].lower()} {sentence[-1]}")
    unpunctuated = sentence.rstrip(".?”。।")
    assert is_copied_sentence(sentence, unpunctuated) and is_copied_sentence(f"{unpunctuated}!", sentence)
    assert not is_copied_sentence(sentence, f"{sentence} 2")


@pytest.mark.parametrize(
    "text",
    [
        "OK.",
        "Ludwig van Beethoven",
        "Procter and Gamble Co.",
        "The Lord of the Rings: The Return of the King",
        "Universidad Nacional Autónoma de México",
        "北京大学",
        "12 + 30 = 42, 7 + 1 = 8.",
        "%(name)s: {count} / {total} <b>%s</b>.",
        "https://example.org/a/long/path/with/many/words.",
    ],
)
def test_name_or_short_string_is_no_copy(text):
    assert not is_copied_sentence(text, text)
