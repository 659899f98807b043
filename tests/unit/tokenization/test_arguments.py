from dataclasses import FrozenInstanceError

import pytest
from transformers import HfArgumentParser

from hf_mlo.errors import UsageError
from hf_mlo.tokenization.arguments import TokenizerArguments


def test_arguments_parse_from_flags_and_render_help():
    parser = HfArgumentParser(TokenizerArguments)
    flags = "--moses_tokenize --casing truecase --max_train_length 50 --no_use_fast_tokenizer"
    (args,) = parser.parse_args_into_dataclasses(flags.split())
    assert args == TokenizerArguments(
        moses_tokenize=True, casing="truecase", max_train_length=50, use_fast_tokenizer=False
    )
    assert "--segment_chinese" in parser.format_help()


def test_arguments_are_frozen():
    with pytest.raises(FrozenInstanceError):
        TokenizerArguments().vocab_size = 300


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"casing": "upper"}, "keep, lower, truecase; got 'upper'"),
        ({"tokenizer_type": "unigram"}, "bpe, word"),
        ({"vocab_size": 259}, "at least 260"),
        ({"separate_vocabularies": True, "source_vocab_size": 10}, "source_vocab_size"),
        ({"source_vocab_size": 1000}, "--separate_vocabularies"),
        ({"casing": "truecase"}, "--moses_tokenize"),
        ({"max_target_length": 0}, "max_target_length"),
        ({"max_train_length": -1}, "max_train_length"),
    ],
)
def test_arguments_reject_invalid_values(flags, message):
    with pytest.raises(UsageError, match=message):
        TokenizerArguments(**flags)
