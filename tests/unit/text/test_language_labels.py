import pytest

from hf_mlo.text.language_labels import find_closest_labels, get_label_language
from tests.helpers.corpus_files import make_catalogue, make_tmx, read_pairs, write_file


@pytest.mark.parametrize(
    "label",
    [
        *("ca-ES-valencia", "ca-valencia", "ca_ES@valencia", "de-DE-1996", "de-1901", "de_DE_formal", "de-DE-x-acme"),
        *("de_DE.UTF-8", "de_DE.ISO-8859-15@euro", "de-DE-u-co-phonebk", "sr_RS@latin", "sr-Latn-RS-ijekavsk"),
        *("uz@cyrillic", "be-tarask", "sl-IT-rozaj-biske"),
    ],
)
def test_language_code_matches_its_variants_in_file(tmp_path, label):
    memory = write_file(tmp_path / "c.tmx", make_tmx([[("en", "Yes"), (label, "Da")]]))
    messages = write_file(tmp_path / "c.po", str(make_catalogue([("Da", "Yes")], label)))
    assert read_pairs(memory, "en", label[:2]) == read_pairs(messages, "en", label[:2]) == [("Yes", "Da")]


@pytest.mark.parametrize(
    ("labels", "requested_code", "expected"),
    [
        (["ca-ES-valencia", "ca-ES"], "ca", [1]),
        (["ca-ES-valencia", "ca"], "ca-ES", [1]),
        (["ca_ES@valencia", "ca-ES"], "ca-valencia", [0]),
        (["de-DE-1901"], "de-1996", []),
        (["sr_RS@latin", "sr_RS"], "sr", [1]),
        (["sr_RS@latin", "sr"], "sr-Latn", [0]),
        (["sr_RS@latin"], "sr-Cyrl", []),
    ],
)
def test_variant_is_chosen_only_if_requested_or_only_match(labels, requested_code, expected):
    assert find_closest_labels(labels, requested_code) == expected


@pytest.mark.parametrize("label", ["id_number", "en_notes", "no-answer", "de.txt", "it@example.org"])
def test_get_label_language_ignores_other_names(label):
    assert get_label_language(label) is None


@pytest.mark.parametrize(
    ("expected", "labels"),
    [
        ("de", ["German", "Deutsch", "allemand", "Alemán", "tedesco", "德语", "German (de-AT)"]),
        ("en", ["English", "Englisch", "英语", "英文", "英語"]),
        ("fr", ["Français", "Francais"]),
        ("tl", ["Tagalog"]),
        ("uk", ["Українська"]),
        ("zh", ["Chinese", "Mandarin", "中文"]),
    ],
)
def test_get_label_language_recognizes_language_names(expected, labels):
    assert {get_label_language(label) for label in labels} == {expected}
