import pytest

from hf_mlo.errors import UsageError
from hf_mlo.tokenization.directions import derive_tokenizer_pair, record_direction_prefixes
from hf_mlo.tokenization.pair import TokenizerPair
from tests.helpers.tokenizer_pairs import make_tokenizers

DIRECTIONS = [
    {},
    {"source_prefix": "BT: "},
    {"target_lang": "fr", "source_prefix": "FR: "},
    {"source_lang": "en", "target_lang": "de", "source_prefix": "DE: "},
    {"source_lang": "nl"},
]


def record_directions(tokenizers, directions):
    trained = [derive_tokenizer_pair(tokenizers, direction, {}) for direction in directions]
    record_direction_prefixes(tokenizers, trained)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory, tokenizers = tmp_path_factory.mktemp("model"), make_tokenizers(tmp_path_factory.mktemp("cache"))
    fingerprint = tokenizers.fingerprint
    record_directions(tokenizers, DIRECTIONS)
    assert tokenizers.fingerprint == fingerprint
    tokenizers.save_pretrained(directory)
    return directory


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("de", "en", "")),
        ({"target_lang": "fr"}, ("de", "fr", "FR: ")),
        ({"source_lang": "deu", "target_lang": "fr_CA"}, ("deu", "fr_CA", "FR: ")),
        ({"target_lang": "de"}, ("en", "de", "DE: ")),
        ({"source_lang": "en"}, ("en", "de", "DE: ")),
        ({"source_lang": "nl"}, ("nl", "en", "")),
        ({"target_lang": "fr", "source_prefix": "X: "}, ("de", "fr", "X: ")),
    ],
    ids=str,
)
def test_requested_languages_select_saved_prefix(options, expected, model_directory, caplog):
    tokenizers = TokenizerPair.from_pretrained(model_directory, prefixes={}, **options)
    assert (tokenizers.source_lang, tokenizers.target_lang, tokenizers.source_prefix) == expected
    assert not caplog.text


@pytest.mark.parametrize("options", [{"target_lang": "it"}, {"source_lang": "nl", "target_lang": "fr"}], ids=str)
def test_untrained_direction_is_rejected_except_for_training(options, model_directory):
    with pytest.raises(UsageError, match="was made for de to en, de to fr, nl to en, en to de"):
        TokenizerPair.from_pretrained(model_directory, prefixes={}, **options)
    assert TokenizerPair.from_pretrained(model_directory, **options).target_lang == options["target_lang"]


def test_copy_saved_in_one_direction_keeps_the_others(model_directory, tmp_path):
    TokenizerPair.from_pretrained(model_directory, prefixes={}, target_lang="fr").save_pretrained(tmp_path)
    assert TokenizerPair.from_pretrained(tmp_path, prefixes={}).source_prefix == "FR: "
    assert TokenizerPair.from_pretrained(tmp_path, prefixes={}, target_lang="en").source_prefix == ""


def test_fine_tuning_keeps_directions_whose_prefix_it_does_not_reassign(model_directory):
    tokenizers = TokenizerPair.from_pretrained(model_directory, target_lang="it", source_prefix="FR: ")
    record_directions(tokenizers, [{}])
    expected = {"de": {"it": "FR: ", "en": ""}, "en": {"de": "DE: "}, "nl": {"en": ""}}
    assert tokenizers.settings.direction_prefixes == expected
