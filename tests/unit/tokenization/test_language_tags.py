import json

import pytest
import torch
from transformers import AutoTokenizer, MarianTokenizer, MBartConfig
from transformers.models.mbart.modeling_mbart import shift_tokens_right

from hf_mlo.errors import UsageError
from hf_mlo.tokenization.language_tags import resolve_code
from hf_mlo.tokenization.pair import TokenizerPair
from tests.helpers.pretrained_tokenizers import create_tokenizer
from tests.helpers.tokenizer_pairs import ENGLISH, GERMAN, encode_and_decode, make_tokenizers

CODES = {
    "nllb": ("deu_Latn", "eng_Latn"),
    "mbart": ("de_DE", "en_XX"),
    "mbart50": ("de_DE", "en_XX"),
    "m2m100": ("de", "en"),
}


@pytest.fixture(scope="module")
def tokenizer_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tokenizers")
    for name in (*CODES, "t5", "bart", "marian"):
        create_tokenizer(name, root / name)
    create_tokenizer("marian", root / "multi", target_codes=("eng", "fra"))
    return root


def load_pair(directory, source_lang="de", target_lang="en", **options):
    return TokenizerPair.from_pretrained(directory, source_lang=source_lang, target_lang=target_lang, **options)


@pytest.mark.parametrize("name", [*CODES, "t5", "bart", "marian"])
def test_ids_match_upstream_tokenizer(tokenizer_root, name):
    languages = dict(zip(("src_lang", "tgt_lang"), CODES.get(name, ()), strict=False))
    upstream = AutoTokenizer.from_pretrained(tokenizer_root / name, **languages)(GERMAN, text_target=ENGLISH)
    tokenizers = load_pair(tokenizer_root / name, *languages.values())
    assert tokenizers.encode_targets([ENGLISH]) == [upstream["labels"]]
    assert tokenizers.encode_sources([GERMAN]) == [upstream["input_ids"]]
    assert max(upstream["labels"]) < tokenizers.target_vocab_size
    assert encode_and_decode(tokenizers, ENGLISH) == ENGLISH
    assert not tokenizers.needs_translator


@pytest.mark.parametrize(("name", "tag"), [("nllb", "eng_Latn"), ("mbart50", "en_XX"), ("m2m100", "__en__")])
def test_target_tag_is_first_label_and_is_forced(tokenizer_root, name, tag):
    tokenizers = load_pair(tokenizer_root / name)
    assert tokenizers.encode_targets([ENGLISH])[0][0] == tokenizers.forced_bos_token_id
    assert tokenizers.source.convert_ids_to_tokens(tokenizers.forced_bos_token_id) == tag


@pytest.mark.parametrize("name", ["mbart", "mbart50"])
def test_mbart_decoder_start_token_matches_shifted_labels(tokenizer_root, name):
    tokenizers = load_pair(tokenizer_root / name, forced_bos_token="en_XX")
    inputs = shift_tokens_right(torch.tensor(tokenizers.encode_targets([ENGLISH])), MBartConfig().pad_token_id)
    assert inputs[0, 0] == tokenizers.decoder_start_token_id
    assert (tokenizers.forced_bos_token_id is None) == (name == "mbart")


@pytest.mark.parametrize("name", CODES)
@pytest.mark.parametrize("flag", ["source_lang", "target_lang", "forced_bos_token"])
def test_unknown_language_code_is_rejected(tokenizer_root, name, flag):
    with pytest.raises(UsageError, match=f"`{flag}` is 'qq_QQ'"):
        load_pair(tokenizer_root / name, **{flag: "qq_QQ"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_lang": "zh"}, "zho_Hans or zho_Hant"),
        ({"target_lang": "srp_Latn"}, "Did you mean srp_Cyrl"),
        ({"target_lang": None}, "needs `--target_lang`"),
        ({"forced_bos_token": "fra_Latn"}, "another language"),
        ({"target_lang": "zho_Hans", "forced_bos_token": "zho_Hant"}, "another language"),
    ],
)
def test_ambiguous_or_conflicting_language_is_rejected(tokenizer_root, options, message):
    with pytest.raises(UsageError, match=message):
        load_pair(tokenizer_root / "nllb", **options)


@pytest.mark.parametrize(
    ("code", "model_codes", "tag"),
    [
        ("en-US", ["eng_Latn", "fra_Latn"], "eng_Latn"),
        ("de_AT", ["de_DE", "fr_XX"], "de_DE"),
        ("zh_TW", ["zho_Hans", "zho_Hant"], "zho_Hant"),
        ("pt_BR", ["por", "pob"], "pob"),
        ("pt_PT", ["por", "pob"], "por"),
    ],
)
def test_resolve_code_maps_locale_to_model_code(code, model_codes, tag):
    assert resolve_code(code, model_codes, "target_lang") == tag


def test_missing_source_language_does_not_default_to_english(tmp_path):
    create_tokenizer("nllb", tmp_path)
    config = tmp_path / "tokenizer_config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "src_lang": None}))
    with pytest.raises(UsageError, match="needs `--source_lang`"):
        load_pair(tmp_path, source_lang=None)


def test_marian_separate_vocabularies_decode_with_target_vocabulary(tokenizer_root, tmp_path):
    vocab = json.loads((tokenizer_root / "marian" / "vocab.json").read_text())
    shuffled = ["</s>", "<unk>", *(f"filler{n}" for n in range(300)), *list(vocab)[2:-1]]
    shuffled.insert(vocab["<pad>"], "<pad>")
    (tmp_path / "target.json").write_text(json.dumps({token: index for index, token in enumerate(shuffled)}))
    files = [str(tokenizer_root / "marian" / name) for name in ("source.spm", "target.spm", "vocab.json")]
    tokenizer = MarianTokenizer(*files, str(tmp_path / "target.json"), separate_vocabs=True)
    TokenizerPair(tokenizer).save_pretrained(tmp_path / "model")
    tokenizers = load_pair(tmp_path / "model")
    assert (tokenizers.source_vocab_size, tokenizers.target_vocab_size) == (len(vocab), len(shuffled))
    assert encode_and_decode(tokenizers, ENGLISH) == ENGLISH


def test_saved_tags_load_in_auto_tokenizer_and_can_be_overridden(tokenizer_root, tmp_path):
    tokenizers = load_pair(tokenizer_root / "nllb", target_lang="zh", forced_bos_token="zho_Hant")
    tokenizers.save_pretrained(tmp_path)
    upstream = AutoTokenizer.from_pretrained(tmp_path)
    assert (upstream.src_lang, upstream.tgt_lang) == ("deu_Latn", "zho_Hant")
    french = TokenizerPair.from_pretrained(tmp_path, target_lang="fr")
    assert french.forced_bos_token_id == upstream.convert_tokens_to_ids("fra_Latn")


def test_marian_prefix_tag_is_added_once(tokenizer_root, tmp_path):
    tokenizers = load_pair(tokenizer_root / "multi")
    english, french = tokenizers.source.convert_tokens_to_ids([">>eng<<", ">>fra<<"])
    untagged, tagged = tokenizers.encode_sources([GERMAN, f">>fra<< {GERMAN}"])
    assert (untagged[0], tagged[0]) == (english, french)
    assert untagged[1:] == tagged[1:]
    assert tokenizers.decode([[english, *tokenizers.encode_targets([ENGLISH])[0]]]) == [ENGLISH]
    tokenizers.save_pretrained(tmp_path)
    assert TokenizerPair.from_pretrained(tmp_path, target_lang="fr").encode_sources([GERMAN]) == [tagged]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("multi", {"target_lang": "it"}, "`target_lang` is 'it'"),
        ("multi", {"source_prefix": ">>ita<< "}, "`source_prefix` is 'ita'"),
        ("marian", {"source_prefix": ">>eng<< "}, "no language tags"),
        ("bart", {"forced_bos_token": "en_XX"}, "not in the vocabulary"),
    ],
)
def test_tag_missing_from_model_is_rejected(tokenizer_root, name, options, message):
    with pytest.raises(UsageError, match=message):
        load_pair(tokenizer_root / name, **options)


def test_custom_forced_token_is_added_to_labels(tokenizer_root):
    tokenizers = load_pair(tokenizer_root / "t5", forced_bos_token=":")
    assert tokenizers.encode_targets([ENGLISH])[0][0] == tokenizers.forced_bos_token_id
    assert encode_and_decode(tokenizers, ENGLISH) == ENGLISH


@pytest.mark.parametrize("prefix", [None, "", "translate German to English: "])
def test_t5_uses_prefix_or_warns(tokenizer_root, tmp_path, caplog, prefix):
    tokenizers = make_tokenizers(tmp_path, model=tokenizer_root / "t5", source_prefix=prefix)
    assert tokenizers.encode_sources([GERMAN]) == [tokenizers.source((prefix or "") + GERMAN)["input_ids"]]
    assert ("no `source_prefix`" in caplog.text) == (prefix is None)
