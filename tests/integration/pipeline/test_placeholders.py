"""A model trained on a translation memory learns the placeholder masks that `translate` uses."""

import pytest

from hf_mlo import Translator
from hf_mlo.tokenization.pair import TokenizerPair
from tests.helpers.corpus_files import make_tmx, write_file
from tests.helpers.runs import format_flags, read_json, read_results, run_train

PHRASES = [("Welcome, {}!", "Bienvenue, {} !"), ("Delete {} now", "Supprimer {}"), ("{} is full", "{} est plein")]


def write_translation_memory(path, placeholders):
    codes = [f"<ph>{placeholder}</ph>" for placeholder in placeholders]
    return write_file(
        path, make_tmx([("en", en.format(code)), ("fr", fr.format(code))] for code in codes for en, fr in PHRASES)
    )


@pytest.fixture
def train_on_memory(tmp_path):
    def train_on_memory(**overrides):
        values = {
            "source_lang": "en",
            "target_lang": "fr",
            "train_file": write_translation_memory(tmp_path / "train.tmx", ["%s", "{0}", "%(name)s"]),
            "test_file": write_translation_memory(tmp_path / "test.tmx", ["{user}"]),
            "cache_dir": tmp_path / "cache",
            "output_dir": tmp_path / "model",
            "architecture": "rnnsearch",
            "config_overrides": "embedding_size=32,hidden_size=32,encoder_layers=1,dropout=0,conditional_gru=true",
            "vocab_size": 330,
            **{"word_loss_weight": 0, "sentence_loss_weight": 0, "learning_rate": 0.01, "max_steps": 250},
            **{
                "max_target_length": 20,
                "drop_overlap": False,
                "eval_strategy": "no",
                "save_strategy": "no",
                "use_cpu": True,
            },
        }
        return run_train(*format_flags(**values | overrides))

    return train_on_memory


def test_model_from_scratch_translates_unseen_placeholder(train_on_memory, tmp_path):
    assert train_on_memory() == 0
    assert read_results(tmp_path / "model")["predict_chrf"] == 100
    checked_translations = list(
        Translator.from_pretrained(tmp_path / "model").check(["Welcome, ${who}!", "<img/> is full"])
    )
    assert [result.translations[0].text for result in checked_translations] == [
        "Bienvenue, ${who} !",
        "<img/> est plein",
    ]
    assert not any(result.doubts for result in checked_translations)


def test_keep_placeholders_is_saved_and_cannot_change_on_resume(train_on_memory, tmp_path, capsys):
    assert train_on_memory(max_steps=1, keep_placeholders=False) == 0
    assert "keep_placeholders" not in read_json(tmp_path / "model/translation.json")
    assert "'Welcome, !'" in capsys.readouterr().err
    assert train_on_memory(max_steps=2) == 2
    assert "keep_placeholders" in capsys.readouterr().err


@pytest.mark.parametrize("token", ["</s>", "<pad>"])
def test_special_token_in_text_is_encoded_as_text(train_on_memory, tmp_path, token):
    assert train_on_memory(max_steps=1) == 0
    tokenizers = TokenizerPair.from_pretrained(tmp_path / "model")
    [ids] = tokenizers.encode_targets([f"a {token} b"])
    assert tokenizers.target.convert_tokens_to_ids(token) not in ids[:-1]
    assert tokenizers.decode([ids]) == [f"a {token} b"]
