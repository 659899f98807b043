import pytest
import torch

from hf_mlo import Translator
from hf_mlo.cli import main
from hf_mlo.errors import UsageError
from tests.helpers.models import END_ID, PAD_ID, make_tiny_model
from tests.helpers.tokenizer_pairs import PAIRS, make_tokenizers

SOURCES = [source for source, _ in PAIRS[:6]]
# A recurrent model, a Transformers model, and one with a different start token and a padded output layer.
MEMBERS = {"rnnsearch": (0, {}), "bart": (0, {"init_std": 1.0}), "t5": (3, {"decoder_start_token_id": PAD_ID})}


def save_member(directory, name, tokenizers):
    extra_rows, settings = MEMBERS[name]
    model = make_tiny_model(name, vocab_size=tokenizers.target_vocab_size + extra_rows, **settings)
    model.generation_config.update(max_length=6, forced_eos_token_id=None)
    model.save_pretrained(directory)
    tokenizers.save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    return make_tokenizers(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def directories(tokenizers, tmp_path_factory):
    return [save_member(tmp_path_factory.mktemp(name), name, tokenizers) for name in MEMBERS]


@torch.no_grad()
def test_greedy_search_maximizes_mean_probability(directories, tokenizers):
    ensemble, expected = Translator.from_pretrained(directories[0], ensemble=directories[1:], device="cpu"), []
    for ids in tokenizers.encode_sources(SOURCES):
        tokens = []
        while len(tokens) < 5 and END_ID not in tokens:
            probability_sum = 0
            for model in ensemble.model.members:
                prefix = torch.tensor([[model.config.decoder_start_token_id, *tokens]])
                probs = model(input_ids=torch.tensor([ids]), decoder_input_ids=prefix).logits[0, -1].softmax(-1)
                probability_sum += probs[: tokenizers.target_vocab_size]
            tokens.append(int(probability_sum.argmax()))
        expected.append(tokenizers.decode([tokens])[0].strip())
    assert ensemble(SOURCES) == expected
    assert all(
        Translator.from_pretrained(directory, device="cpu")(SOURCES) != expected for directory in directories[:2]
    )


@pytest.mark.parametrize("member", range(3))
def test_ensemble_of_identical_models_matches_single_model(member, directories):
    single, duplicated = (
        Translator.from_pretrained(directories[member], ensemble=members) for members in ((), directories[member])
    )
    for expected, actual in zip(single.stream(SOURCES, n_best=3), duplicated.stream(SOURCES, n_best=3), strict=True):
        assert [translation.text for translation in actual] == [translation.text for translation in expected]
        assert [translation.score for translation in actual] == pytest.approx(
            [translation.score for translation in expected], abs=1e-4
        )


@pytest.mark.parametrize("flag_first", [False, True])
def test_translate_command_accepts_first_model_before_or_after_flag(flag_first, directories, tmp_path, capsys):
    (tmp_path / "input").write_text("\n".join(SOURCES), encoding="utf-8")
    models = ["--ensemble", *directories] if flag_first else [directories[0], "--ensemble", *directories[1:]]
    assert main(["translate", *map(str, [*models, "--input", tmp_path / "input", "--num_beams", 2])]) == 0
    expected = Translator.from_pretrained(directories[0], ensemble=directories[1:])(SOURCES, num_beams=2)
    assert capsys.readouterr().out.split("\n")[:-1] == expected


@pytest.mark.parametrize(
    ("changes", "aspect"),
    [
        ({"pairs": PAIRS[100:]}, "vocabulary"),
        ({"separate_vocabularies": True}, "vocabulary"),
        ({"languages": ("en", "de")}, "languages"),
    ],
)
def test_ensemble_rejects_models_with_different_tokenization(changes, aspect, directories, tmp_path):
    other = save_member(tmp_path / "other", "rnnsearch", make_tokenizers(tmp_path / "cache", **changes))
    with pytest.raises(UsageError, match=f"{other} and {directories[0]} differ in their {aspect}"):
        Translator.from_pretrained(directories[0], ensemble=[directories[1], other])


def test_ensemble_rejects_setting_that_requires_generate(directories):
    with pytest.raises(UsageError, match=r"ensemble.*do_sample"):
        Translator.from_pretrained(directories[0], ensemble=directories[1])(SOURCES, do_sample=True)
