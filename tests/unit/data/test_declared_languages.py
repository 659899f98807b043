import json

import pytest

from hf_mlo.errors import UsageError
from tests.helpers.corpus_files import make_tmx, read_pairs, write_file

FORMATS = {
    "tmx": lambda code, text: {"tmx": make_tmx([[("en", "door"), (code, text)]])},
    "xliff": lambda code, text: {
        "xlf": f'<xliff version="1.2"><file source-language="en" target-language="{code}"><body><trans-unit id="1">'
        f"<source>door</source><target>{text}</target></trans-unit></body></file></xliff>"
    },
    "po": lambda code, text: {"po": f'msgid ""\nmsgstr ""\n"Language: {code}\\n"\n\nmsgid "door"\nmsgstr "{text}"\n'},
    "table": lambda code, text: {"csv": f"en,{code}\ndoor,{text}\n"},
    "json": lambda code, text: {"jsonl": json.dumps({"translation": {"en": "door", code: text}})},
    "text": lambda code, text: {"en": "door\n", code: f"{text}\n"},
}


def write_shards(directory, format_name, *codes):
    for number, code in enumerate(codes):
        for suffix, content in FORMATS[format_name](code, f"text {number}").items():
            write_file(directory / f"part{number}.{suffix}", content)
    return directory


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize(("code", "variants"), [("zh", ("zh-CN", "zh-TW")), ("pt", ("pt_BR", "pt_PT"))])
def test_variants_in_different_files_are_rejected(tmp_path, format_name, code, variants):
    write_shards(tmp_path, format_name, *variants)
    with pytest.raises(UsageError, match=f"could mean either.*--target_lang {code}-"):
        read_pairs(tmp_path, "en", code)
    with pytest.raises(UsageError, match=f"--source_lang {code}-"):
        read_pairs(tmp_path, code, "en")
    assert read_pairs(tmp_path, "en", variants[1]) == [("door", "text 1")]


def test_variants_in_different_units_are_rejected(tmp_path):
    units = [[("en", "door"), ("zh-CN", "门")]] * 2000 + [[("en", "door"), ("zh-Hant", "門")]]
    with pytest.raises(UsageError, match="zh-cn and zh-hant"):
        read_pairs(write_file(tmp_path / "memory.tmx", make_tmx(units)), "en", "zh")


def test_aliases_of_one_variant_are_accepted(tmp_path):
    assert len(read_pairs(write_shards(tmp_path, "tmx", "zh-CN", "zh_Hans", "zh"), "en", "zh")) == 3


def test_english_source_variants_are_accepted(tmp_path):
    units = [[("en-US", "color"), ("de", "Farbe")], [("en-GB", "colour"), ("de", "Farbe")]]
    assert len(read_pairs(write_file(tmp_path / "memory.tmx", make_tmx(units)), "en", "de")) == 2
