import pytest

from hf_mlo.errors import UsageError
from hf_mlo.tokenization.pair import TokenizerPair
from tests.helpers.pretrained_tokenizers import create_tokenizer
from tests.helpers.tokenizer_pairs import ENGLISH, GERMAN, encode_and_decode, make_tokenizers

RARE_CHARACTER_TEXT = "À the {{dog}} cœur"


def check_extension(tmp_path, model):
    before = TokenizerPair.from_pretrained(model, source_lang="de", target_lang="en")
    assert encode_and_decode(before, RARE_CHARACTER_TEXT) != RARE_CHARACTER_TEXT
    before.save_pretrained(tmp_path / "before")
    pairs = [("Hund ¤", RARE_CHARACTER_TEXT)]
    make_tokenizers(tmp_path, pairs, model=tmp_path / "before", add_missing_characters=True).save_pretrained(
        tmp_path / "new"
    )
    after = TokenizerPair.from_pretrained(tmp_path / "new")
    assert encode_and_decode(after, RARE_CHARACTER_TEXT) == RARE_CHARACTER_TEXT
    assert after.source.unk_token_id not in after.source("Hund ¤")["input_ids"]
    ids = before.source.get_vocab()
    if ids["<pad>"] == len(ids) - 1:  # Marian's, which stays last.
        ids["<pad>"] = len(after.source) - 1
    assert ids.items() < after.source.get_vocab().items()
    assert sorted(after.source.get_vocab().values()) == list(range(after.source_vocab_size))
    assert after.encode_sources([GERMAN]) == before.encode_sources([GERMAN])
    assert after.encode_targets([ENGLISH]) == before.encode_targets([ENGLISH])
    return after.source.get_vocab().keys() - before.source.get_vocab().keys()


@pytest.mark.parametrize("name", ["t5", "nllb", "mbart", "mbart50", "marian"])
def test_added_characters_round_trip_and_preserve_existing_ids(tmp_path, name):
    create_tokenizer(name, tmp_path / name)
    assert check_extension(tmp_path, tmp_path / name) == set("À{}œ¤")


def test_t5_small_gets_braces_and_french_letters(tmp_path):
    try:
        TokenizerPair.from_pretrained("google-t5/t5-small")
    except UsageError as error:
        pytest.skip(f"google-t5/t5-small cannot be downloaded: {error}")
    assert check_extension(tmp_path, "google-t5/t5-small") == set("À{}œ¤")
    # Its normalization maps these to known characters.
    tokenizers = make_tokenizers(
        tmp_path, [("e\u0301…", "a\u00a0ﬁ")], model=tmp_path / "before", add_missing_characters=True
    )
    assert len(tokenizers.source) == 32100


def test_byte_level_tokenizer_is_unchanged(tmp_path):
    size = len(create_tokenizer("bart", tmp_path / "bart"))
    tokenizers = make_tokenizers(
        tmp_path, [(RARE_CHARACTER_TEXT, RARE_CHARACTER_TEXT)], model=tmp_path / "bart", add_missing_characters=True
    )
    assert (len(tokenizers.source), encode_and_decode(tokenizers, RARE_CHARACTER_TEXT)) == (size, RARE_CHARACTER_TEXT)


def test_m2m100_inserts_characters_before_tags(tmp_path):
    old = create_tokenizer("m2m100", tmp_path / "m2m100")
    tokenizers = make_tokenizers(
        tmp_path, [(RARE_CHARACTER_TEXT, RARE_CHARACTER_TEXT)], model=tmp_path / "m2m100", add_missing_characters=True
    )
    assert encode_and_decode(tokenizers, RARE_CHARACTER_TEXT) == RARE_CHARACTER_TEXT
    assert tokenizers.id_mapping.old_ids[old.get_lang_id("en") + 4] == old.get_lang_id("en")
