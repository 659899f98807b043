"""Growing or trimming a vocabulary preserves the model's logits and the tokenizer's round trip."""

import logging

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from hf_mlo.errors import RunError, UsageError
from hf_mlo.model_wrappers import vocabulary
from hf_mlo.tokenization.arguments import TokenizerArguments
from hf_mlo.tokenization.building import build_tokenizers
from hf_mlo.tokenization.editing.id_mapping import IdMapping, list_tokens
from hf_mlo.tokenization.editing.missing_languages import find_missing_languages
from hf_mlo.tokenization.language_tags import get_tag_ids
from hf_mlo.tokenization.pair import TokenizerPair
from tests.helpers.model_families import (
    FAMILIES,
    compute_reference_logits,
    prepare_tokenizers_and_model,
    save_and_reload,
    save_family_model,
)
from tests.helpers.models import ALL_MODELS, VOCAB_SIZE, make_random_batch, make_tiny_model
from tests.helpers.tokenizer_pairs import PAIRS, encode_and_decode, make_corpus, make_tokenizers

FEW_PAIRS = PAIRS[:3]
GREEK_PAIRS = [("The letters are αβγδεζηθικλμνξοπρστυφχψω ΑΒΓΔΕΖΗΘΙΚΛΜ.",) * 2]
NEW_TAGS = {
    "marian": ">>gsw<<",
    "nllb": "gsw_XX",
    "m2m100": "__gsw__",
    "m2m100_bpe": "__gsw__",
    "mbart": "gsw_XX",
    "mbart50": "gsw_XX",
    "madlad": "<2gsw>",
}


@pytest.fixture(scope="module")
def base_directories(tmp_path_factory):
    return {name: save_family_model(name, tmp_path_factory.mktemp(name)) for name in FAMILIES}


def count_tensors(model):
    return len([*model.parameters()])


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("trim_vocabulary", [False, True], ids=["grown", "trimmed"])
def test_saved_model_keeps_logits_and_round_trip(name, trim_vocabulary, base_directories, tmp_path):
    old_tokenizers, old_model = prepare_tokenizers_and_model(base_directories[name], tmp_path, FEW_PAIRS)
    tokenizers, model = prepare_tokenizers_and_model(
        base_directories[name],
        tmp_path,
        FEW_PAIRS + GREEK_PAIRS,
        add_missing_characters=True,
        trim_vocabulary=trim_vocabulary,
    )
    tokenizers.save_pretrained(tmp_path / "saved")
    tokenizers, model = TokenizerPair.from_pretrained(tmp_path / "saved"), save_and_reload(model, tmp_path / "saved")

    assert count_tensors(model) == count_tensors(old_model)
    assert model.config.vocab_size == tokenizers.source_vocab_size
    assert model.config.pad_token_id == model.generation_config.pad_token_id == tokenizers.source.pad_token_id
    assert (len(set(list_tokens(old_tokenizers.source)) - set(list_tokens(tokenizers.source))) > 50) == trim_vocabulary
    for pair in FEW_PAIRS:
        torch.testing.assert_close(
            compute_reference_logits(tokenizers, model, *pair),
            compute_reference_logits(old_tokenizers, old_model, *pair),
        )
    assert encode_and_decode(tokenizers, GREEK_PAIRS[0][1]).endswith(GREEK_PAIRS[0][1][15:])
    unseen_texts = [text for pair in PAIRS[3:40] for text in pair]
    assert [encode_and_decode(tokenizers, text) for text in unseen_texts] == [
        encode_and_decode(old_tokenizers, text) for text in unseen_texts
    ]
    assert get_tag_ids(tokenizers.source).keys() == get_tag_ids(old_tokenizers.source).keys()


@pytest.mark.parametrize("name", NEW_TAGS)
@pytest.mark.parametrize("trim_vocabulary", [False, True], ids=["grown", "trimmed"])
def test_new_target_language_starts_from_related_language(name, trim_vocabulary, base_directories, tmp_path):
    old_tokenizers, old_model = prepare_tokenizers_and_model(base_directories[name], tmp_path, FEW_PAIRS)
    flags = {"add_missing_languages": True, "related_language": ["en"], "trim_vocabulary": trim_vocabulary}
    tokenizers, model = prepare_tokenizers_and_model(
        base_directories[name], tmp_path, FEW_PAIRS, ("de", "gsw"), **flags
    )
    tokenizers.save_pretrained(tmp_path / "saved")
    tokenizers, model = TokenizerPair.from_pretrained(tmp_path / "saved"), save_and_reload(model, tmp_path / "saved")

    tag = AutoTokenizer.from_pretrained(tmp_path / "saved").convert_tokens_to_ids(NEW_TAGS[name])
    assert tag != tokenizers.source.unk_token_id
    assert tag in tokenizers.encode_sources(["a"])[0] + tokenizers.encode_targets(["a"])[0]
    assert encode_and_decode(tokenizers, FEW_PAIRS[0][1]) == FEW_PAIRS[0][1]
    torch.testing.assert_close(
        compute_reference_logits(tokenizers, model, *FEW_PAIRS[0]),
        compute_reference_logits(old_tokenizers, old_model, *FEW_PAIRS[0]),
    )


def test_new_tags_start_from_related_language_or_mean(base_directories, tmp_path):
    flags = {"add_missing_languages": True, "related_language": ["gsw_Latn=de"]}
    tokenizers, model = prepare_tokenizers_and_model(
        base_directories["nllb"], tmp_path, FEW_PAIRS, ("gsw_Latn", "srp_Latn"), **flags
    )
    tag_ids, embeddings = get_tag_ids(tokenizers.source), model.get_input_embeddings().weight
    swiss_id, serbian_id = tag_ids.pop("gsw_Latn"), tag_ids.pop("srp_Latn")
    assert torch.equal(embeddings[swiss_id], embeddings[tag_ids["deu_Latn"]])
    torch.testing.assert_close(embeddings[serbian_id], embeddings[[*tag_ids.values()]].mean(0))


@pytest.mark.parametrize(
    ("name", "codes", "added_codes"),
    [
        ("nllb", ["gsw", "gsw_Latn", "gsw-CH"], ["gsw_Latn"]),
        ("nllb", ["gsw_Latn", "gsw_Cyrl"], ["gsw_Latn", "gsw_Cyrl"]),
        ("nllb", ["gsw_CH", "gsw_FR"], ["gsw_CH", "gsw_FR"]),
        ("m2m100", ["gsw_CH", "gsw"], ["gsw_CH"]),
    ],
)
def test_find_missing_languages_merges_equivalent_codes(name, codes, added_codes, base_directories):
    tokenizer = AutoTokenizer.from_pretrained(base_directories[name])
    missing_languages = find_missing_languages(tokenizer, [("de", code) for code in codes], ["gsw=de"])
    assert missing_languages == dict.fromkeys(added_codes, "deu_Latn" if name == "nllb" else "de")


def test_build_tokenizers_adds_languages_of_other_corpora(base_directories, tmp_path):
    flags = TokenizerArguments(add_missing_languages=True)
    run_options = {
        "source_lang": "de",
        "target_lang": "en",
        "train": make_corpus(FEW_PAIRS),
        "cache_dir": str(tmp_path),
    }
    tokenizers = build_tokenizers(
        flags, model_name_or_path=str(base_directories["nllb"]), other_pairs=[("en", "gsw_Latn")], **run_options
    )
    assert "gsw_Latn" in get_tag_ids(tokenizers.source)


@pytest.mark.parametrize(
    ("target", "flags", "message"),
    [
        ("gsw_Latn", {"add_missing_languages": False}, "train it with --add_missing_languages"),
        ("zh", {}, r"Did you mean zho_Hans or zho_Hant\?$"),
        ("gsw", {"related_language": ["xx"]}, "`related_language` is 'xx'"),
        ("gsw", {"related_language": ["bar=de"]}, "names bar, but the model lacks only gsw"),
        ("gsw", {"related_language": ["de", "fr"]}, "one language for each new one"),
        ("gsw", {"related_language": ["gsw="]}, "`related_language` is ''"),
        ("Swiss German", {}, "cannot become a tag"),
    ],
)
def test_invalid_new_language_is_rejected(target, flags, message, base_directories, tmp_path):
    with pytest.raises(UsageError, match=message):
        prepare_tokenizers_and_model(
            base_directories["nllb"], tmp_path, FEW_PAIRS, ("de", target), **{"add_missing_languages": True} | flags
        )


@pytest.mark.parametrize(("name", "reason"), [("t5", "has no language tags"), ("nllb", "lacks no tag")])
def test_add_missing_languages_warns_if_nothing_is_added(name, reason, base_directories, tmp_path, caplog):
    make_tokenizers(tmp_path, FEW_PAIRS, model=base_directories[name], add_missing_languages=True)
    assert f"--add_missing_languages has no effect: the model {reason}" in caplog.text


@pytest.mark.parametrize("flags", [{"tokenizer_type": "word"}, {"separate_vocabularies": True}], ids=str)
def test_untrimmable_vocabulary_is_rejected(flags, tmp_path):
    make_tokenizers(tmp_path, **flags).save_pretrained(tmp_path / "saved")
    with pytest.raises(UsageError, match="`trim_vocabulary` cannot change"):
        make_tokenizers(tmp_path, FEW_PAIRS, model=tmp_path / "saved", trim_vocabulary=True)


def make_trimming_arguments(*removed_ids):
    """Return the `vocab_size` and `id_mapping` arguments of `fit_vocabulary` that remove `removed_ids`."""
    retained_ids = [index for index in range(VOCAB_SIZE) if index not in removed_ids]
    return len(retained_ids), IdMapping(dict(enumerate(retained_ids)), {}, VOCAB_SIZE, is_trimmed=True)


@pytest.mark.parametrize("name", ALL_MODELS)
def test_fit_vocabulary_remaps_logits_and_config_ids(name, tmp_path, caplog):
    model, batch = make_tiny_model(name), make_random_batch(vocab_size=10)
    model.generation_config.update(bad_words_ids=[[20], [11, 20]], suppress_tokens=[11, 21], forced_bos_token_id=22)
    old_logits, old_weight_count = model(**batch).logits, model.num_parameters()
    with caplog.at_level(logging.INFO, "hf_mlo"):
        vocabulary.fit_vocabulary(model, *make_trimming_arguments(10, 11))
    assert f"saves {old_weight_count - model.num_parameters():,} of {old_weight_count:,} weights" in caplog.text
    model = save_and_reload(model, tmp_path)
    torch.testing.assert_close(model(**batch).logits, torch.cat([old_logits[..., :10], old_logits[..., 12:]], -1))
    config = model.generation_config
    assert (config.bad_words_ids, config.suppress_tokens, config.forced_bos_token_id) == ([[18]], [19], 20)


def test_fit_vocabulary_raises_if_tensor_is_missed(monkeypatch):
    find_tensors = vocabulary._find_vocabulary_tensors
    monkeypatch.setattr(vocabulary, "_find_vocabulary_tensors", lambda model: dict([*find_tensors(model).items()][1:]))
    with pytest.raises(RunError, match="changed the outputs"):
        vocabulary.fit_vocabulary(make_tiny_model("rnnsearch"), *make_trimming_arguments(10))


def test_fit_vocabulary_keeps_untied_output_layer(base_directories):
    model = AutoModelForSeq2SeqLM.from_pretrained(base_directories["flan"])
    old_head_weight = model.lm_head.weight.clone()
    vocabulary.fit_vocabulary(model, len(old_head_weight) + 3)
    assert torch.equal(model.lm_head.weight[:-3], old_head_weight)


def test_flan_t5_keeps_its_loss_with_new_characters(flan_t5_small, tmp_path):
    pair = "translate English to German: A dog runs.", "Ein Hund läuft."
    _, old_model = prepare_tokenizers_and_model(flan_t5_small, tmp_path, GREEK_PAIRS)
    tokenizers, model = prepare_tokenizers_and_model(flan_t5_small, tmp_path, GREEK_PAIRS, add_missing_characters=True)
    assert model.config.vocab_size > old_model.config.vocab_size
    inputs = {"input_ids": tokenizers.encode_sources(pair[:1]), "labels": tokenizers.encode_targets(pair[1:])}
    batch = {name: torch.tensor(ids) for name, ids in inputs.items()}
    model = save_and_reload(model, tmp_path / "saved")
    assert model(**batch).loss.item() == pytest.approx(old_model(**batch).loss.item(), abs=1e-3)


def test_trimmed_t5_translates_its_corpus(t5_small, tmp_path):
    pairs, prefix = [("The house is small.", "Das Haus ist klein.")], "translate English to German: "
    tokenizers, model = prepare_tokenizers_and_model(
        t5_small, tmp_path, pairs, ("en", "de"), source_prefix=prefix, trim_vocabulary=True
    )
    assert model.config.vocab_size < 500
    assert tokenizers.source.tokenize("to Romanian") == ["▁to", "▁Romania", "n"]  # Part of a task prefix.
    output_ids = model.generate(torch.tensor(tokenizers.encode_sources(pairs[0][:1])), max_length=9)
    assert tokenizers.decode(output_ids) == [pairs[0][1]]
    assert encode_and_decode(tokenizers, "Zwölf Boxkämpfer, 3 € (50%)!") == "Zwölf Boxkämpfer, 3 € (50%)!"
