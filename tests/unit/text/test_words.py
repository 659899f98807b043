import pytest

from hf_mlo.text.words import count_words, lacks_spaces

# One sentence in each script that has no spaces, with a space between its words.
SPLIT_SENTENCES = [
    "我们 今天 下午 去 公园 散步 。",
    "私 は 毎日 学校 に 行き ます 。",
    "วันนี้ ฉัน จะ ไป ตลาด กับ แม่",
    "ມື້ນີ້ ຂ້ອຍ ຈະ ໄປ ຕະຫຼາດ ກັບ ແມ່",
    "ថ្ងៃនេះ ខ្ញុំ ទៅ ផ្សារ ជាមួយ ម្តាយ",
    "ဒီနေ့ ကျွန်တော် ဈေး ကို သွား မယ်",
    "དེ་རིང་ ང་ ཁྲོམ་ ལ་ འགྲོ་ གི་ ཡིན།",
    "ꦲꦏꦸ ꦩꦔꦤ꧀ ꦱꦼꦒ ꦲꦶꦁ ꦲꦺꦴꦩꦃ",
]


@pytest.mark.parametrize(
    ("text", "word_count"),
    [
        ("Ein großer Hund.", 3),
        ("我们喜欢学习", 3),
        ("用 Python 编程", 3),
        ("ཐུགས་རྗེ་ཆེ།", 2),
        ("ខ្ញុំ\u200bទៅ\u200bផ្សារ", 3),
        ("ሰላም፡ለዓለም፡ይሁን።", 3),
        ("ሰላም ለዓለም ይሁን ፡፡", 4),
        ("من کتاب\u200cها را می\u200cخوانم.", 4),
        ("Ọ̀rẹ́ mi ń bọ̀.", 4),
        ("मैं किताब पढ़ता हूँ।", 4),
        ("zero\u200bwidth spacé", 2),
    ],
)
def test_count_words_handles_any_script(text, word_count):
    assert count_words(text) == word_count


@pytest.mark.parametrize("split", SPLIT_SENTENCES)
def test_unspaced_text_is_detected_and_has_similar_word_count(split):
    joined = split.replace(" ", "")
    assert lacks_spaces([joined]) and not lacks_spaces([split])
    assert 0.5 <= count_words(joined) / len(split.split()) <= 1.5
