import json
import re
import sys

import pytest
from transformers import AutoTokenizer

from hf_mlo.errors import UsageError
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.tokenization.preprocessing import PreprocessingSteps, Preprocessor, train_truecase_model
from tests.helpers.pretrained_tokenizers import create_tokenizer
from tests.helpers.tokenizer_pairs import ENGLISH, GERMAN, encode_and_decode, make_tokenizers


@pytest.mark.parametrize(
    ("language", "raw", "split"),
    [
        ("en", 'Tom\'s "R & D" costs $5.50, Mr. Li.', 'Tom \'s " R & D " costs $ 5.50 , Mr. Li .'),
        ("fra_Latn", "L'homme n'est pas là.", "L' homme n' est pas là ."),
        ("de", "", ""),
    ],
)
@pytest.mark.parametrize("whole_words", [False, True])
def test_moses_is_language_specific_and_reversible(language, raw, split, whole_words):
    preprocessor = Preprocessor(PreprocessingSteps(moses_tokenize=True, whole_words=whole_words), language)
    assert preprocessor(raw) == split
    assert preprocessor.restore(split) == raw


@pytest.mark.parametrize(
    ("language", "split"),
    [
        ("fa", "بچه\u200cها ، راه را نمی\u200cدانند ؟"),
        ("th", "วันนี้ฉันจะไปตลาดกับแม่ พรุ่งนี้ไม่ไป"),
        ("lo", "ມື້ນີ້ຂ້ອຍຈະໄປຕະຫຼາດ ."),
        ("km", "ខ្ញុំ\u200bទៅ\u200bផ្សារ ។"),
        ("my", "ကျွန်တော် ဈေးကို သွားမယ် ။"),
        ("bo", "དེ་རིང་ང་ཁྲོམ་ལ་འགྲོ་གི་ཡིན །"),
        ("yo", "Ọ̀rẹ́ mi ń bọ̀ lọ́la ."),
        ("hi", "मैं किताब पढ़ता हूँ ।"),
        ("si", "ශ්\u200dරී ලංකාව ලස්සනයි ."),
        ("ta", "நான் பள்ளிக்குச் செல்கிறேன் ."),
        ("vi", "Chu\u0301ng to\u0302i đi ."),
        ("ca", "Vaig al col·legi ."),
        ("ja", "コーヒーを飲みます。"),
        ("zh", "我喜欢北京。"),
    ],
)
def test_moses_does_not_split_words_in_any_script(language, split):
    raw = re.sub(r" (?=[.،؟។။།।])", "", split)
    preprocessor = Preprocessor(PreprocessingSteps(moses_tokenize=True, whole_words=True), language)
    assert preprocessor(raw) == split
    assert preprocessor.restore(split) == raw


@pytest.mark.parametrize(("saved_steps", "split"), [({}, "می \u200c رویم"), ({"whole_words": True}, "می\u200cرویم")])
def test_saved_tokenizer_keeps_its_whole_words_setting(tmp_path, saved_steps, split):
    make_tokenizers(tmp_path, moses_tokenize=True).save_pretrained(tmp_path / "model")
    path = tmp_path / "model/translation.json"
    steps = {"moses_tokenize": True, "casing": "keep", "segment_chinese": False} | saved_steps
    path.write_text(json.dumps(json.loads(path.read_text()) | {"steps": steps}))
    TokenizerPair.from_pretrained(tmp_path / "model").save_pretrained(tmp_path / "again")
    assert TokenizerPair.from_pretrained(tmp_path / "again").target_preprocessor("می\u200cرویم") == split


def test_truecasing_changes_sentence_starts_and_keeps_known_forms():
    truecase_model = train_truecase_model(["In the white house of the White family , Tom saw a white cat ."])
    preprocessor = Preprocessor(PreprocessingSteps(moses_tokenize=True, casing="truecase"), "en", truecase_model)
    raw = "The White family left. Tom stayed. White is nice."
    assert preprocessor(raw) == "the White family left . Tom stayed . white is nice ."
    assert preprocessor.restore(preprocessor(raw)) == raw


@pytest.mark.parametrize("kind", ["bpe", "word"])
def test_jieba_segments_only_chinese_side_and_keeps_spaces(tmp_path, kind):
    pairs = [("I like Beijing.", "我喜欢北京。"), ("Use Python 3.", "用 Python 3 写Tom's代码。")]
    flags = {"segment_chinese": True, "moses_tokenize": True, "casing": "truecase", "tokenizer_type": kind}
    tokenizers = make_tokenizers(tmp_path, pairs, ("en", "zh_CN"), **flags)
    assert tokenizers.target_preprocessor("我喜欢北京。") == "我 喜欢 北京 。"
    assert tokenizers.source_preprocessor("I like Beijing.") == "I like Beijing ."
    assert len(tokenizers.encode_targets(["我喜欢北京。"])[0]) == 5
    assert [encode_and_decode(tokenizers, chinese) for _, chinese in pairs] == [chinese for _, chinese in pairs]
    assert tokenizers.needs_translator


def test_segment_chinese_requires_chinese_side(tmp_path):
    with pytest.raises(UsageError, match="neither de nor en"):
        make_tokenizers(tmp_path, segment_chinese=True)


def test_trained_tokenizer_lowercases_without_preprocessor(tmp_path):
    tokenizers = make_tokenizers(tmp_path, casing="lower")
    tokenizers.save_pretrained(tmp_path / "model")
    assert tokenizers.lowercased and not tokenizers.needs_translator
    assert [AutoTokenizer.from_pretrained(tmp_path / "model")(GERMAN)["input_ids"]] == tokenizers.encode_sources(
        [GERMAN]
    )


@pytest.mark.parametrize("flags", [{"casing": "lower"}, {"moses_tokenize": True, "casing": "truecase"}])
def test_preprocessing_can_be_added_to_pretrained_tokenizer(tmp_path, flags):
    create_tokenizer("bart", tmp_path / "bart")
    make_tokenizers(tmp_path, model=tmp_path / "bart", **flags).save_pretrained(tmp_path / "model")
    tokenizers = TokenizerPair.from_pretrained(tmp_path / "model")
    assert tokenizers.encode_targets(["The dog"]) == tokenizers.encode_targets(["the dog"])
    assert encode_and_decode(tokenizers, ENGLISH) == (ENGLISH.lower() if tokenizers.lowercased else ENGLISH)
    assert tokenizers.needs_translator


def test_missing_extra_is_named_in_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "sacremoses", None)
    with pytest.raises(UsageError, match="`moses` extra"):
        Preprocessor(PreprocessingSteps(moses_tokenize=True), "en")
