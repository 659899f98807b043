import tempfile

import pytest

from hf_mlo.cli import main
from hf_mlo.data import language_check
from hf_mlo.data.arguments import DataArguments
from hf_mlo.data.readers.base import Pair
from hf_mlo.data.splits import load_splits
from hf_mlo.data.synthetic import generate_synthetic_pairs
from tests.helpers.corpus_files import write_file

ENGLISH = ["The bakery is closed today.", "We missed the last train.", "Where did you put the keys?"]
ITALIAN = ["Oggi il forno è chiuso.", "Abbiamo perso l'ultimo treno.", "Dove hai messo le chiavi?"]
TITLES = ["North wind", "Old bridge", "Winter garden", "Mountain lake"]
RUSSIAN_TITLES = ["Северный ветер", "Старый мост", "Зимний сад", "Горное озеро"]
GERMAN, GERMAN_IN_ENGLISH = map(list, zip(*generate_synthetic_pairs("test"), strict=True))


def write_sides(directory, source, target, name="c"):
    return ",".join(
        str(write_file(directory / f"{name}{n}", "\n".join(side))) for n, side in enumerate((source, target))
    )


@pytest.fixture
def collect_warnings(capsys):
    def run_corpus_command(corpus, source_lang, target_lang):
        assert main(["corpus", str(corpus), "--source_lang", source_lang, "--target_lang", target_lang]) == 0
        return capsys.readouterr().err

    return run_corpus_command


@pytest.mark.parametrize(
    ("source", "target", "languages"),
    [
        (TITLES, RUSSIAN_TITLES, ("en", "ru")),
        (ENGLISH, ITALIAN, ("eng_Latn", "Italian")),
        (GERMAN, GERMAN_IN_ENGLISH, ("de_DE", "en")),
    ],
)
def test_check_warns_only_for_swapped_sides(tmp_path, collect_warnings, source, target, languages):
    assert collect_warnings(write_sides(tmp_path, source, target), *languages) == ""
    assert "the sides look swapped" in collect_warnings(write_sides(tmp_path, target, source), *languages)


def test_check_covers_headerless_table(tmp_path, collect_warnings):
    rows = "".join(f"10{n}\t{en}\t90{n}\t{it}\n" for n, (en, it) in enumerate(zip(ENGLISH, ITALIAN, strict=True)))
    assert "the sides look swapped" in collect_warnings(write_file(tmp_path / "pairs.tsv", rows), "it", "en")


def test_check_names_swapped_file_in_directory(tmp_path, collect_warnings):
    for name, columns in (("right", (GERMAN, GERMAN_IN_ENGLISH)), ("wrong", (GERMAN_IN_ENGLISH[:9], GERMAN[:9]))):
        write_file(tmp_path / f"{name}.tsv", "\n".join(map("\t".join, zip(*columns, strict=True))))
    assert collect_warnings(tmp_path, "de", "en").startswith(
        f"Warning: {tmp_path / 'wrong.tsv'}: the sides look swapped"
    )


@pytest.mark.parametrize(("source", "detected_language"), [(GERMAN, "de"), (GERMAN_IN_ENGLISH, "en")])
def test_check_names_unexpected_language(tmp_path, collect_warnings, source, detected_language):
    assert f"source side looks like {detected_language}, not fr" in collect_warnings(
        write_sides(tmp_path, source, GERMAN_IN_ENGLISH), "fr", "en"
    )


@pytest.mark.parametrize(("code", "expected"), [("de", "it"), ("it", ""), ("gsw", ""), ("hi_Latn", "")])
def test_other_language_is_detected_only_for_known_code(code, expected):
    assert language_check.detect_other_language(ITALIAN, code) == expected


def test_third_language_is_not_reported_as_swap(tmp_path, collect_warnings):
    warnings = collect_warnings(write_sides(tmp_path, ITALIAN, GERMAN[:3]), "de", "en")
    assert "source side looks like it, not de" in warnings and "swapped" not in warnings


@pytest.mark.parametrize("language", ["gsw", "src", "be@latin", "hi_Latn"])
def test_check_ignores_unknown_language_or_script(tmp_path, collect_warnings, language):
    assert collect_warnings(write_sides(tmp_path, GERMAN, GERMAN_IN_ENGLISH), language, "en") == ""


def test_check_warns_for_cached_corpus(tmp_path, caplog):
    args = DataArguments(source_lang="it", target_lang="en", train_file=write_sides(tmp_path, ENGLISH, ITALIAN))
    for _ in range(2):
        load_splits(args, train=True, validation=False, test=False, cache_dir=str(tmp_path / "cache"))
    assert caplog.text.count("the sides look swapped") == 2


def test_check_is_skipped_if_identifier_cannot_load(tmp_path, collect_warnings, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    monkeypatch.setattr(language_check, "_load_identifier", language_check._load_identifier.__wrapped__)
    assert collect_warnings(write_sides(tmp_path, ENGLISH, ITALIAN), "it", "en") == ""


def test_sample_is_bounded_and_spans_stream():
    sample = language_check.PairSample()
    for number in range(10_000):
        sample.add_pair(Pair(number, str(number), ("x" * 1000,)))
    assert 100 <= len(sample.pairs) < 200
    assert (int(sample.pairs[-1][0]) > 9900, len(sample.pairs[-1][1])) == (True, 300)


@pytest.mark.parametrize(
    ("corpus", "source", "target"),
    [("multi30k/val", "de", "fr"), ("news-en-zh/dev", "en", "zh"), ("formats/po/django.de.po", "en", "de")],
)
def test_check_accepts_real_corpora(real_data, collect_warnings, corpus, source, target):
    assert (
        collect_warnings(real_data / corpus, source, target)
        == collect_warnings(real_data / corpus, target, source)
        == ""
    )
