"""Corpora and tokenizer pairs for the tokenizer tests."""

from datasets import Dataset

from hf_mlo.data.synthetic import generate_synthetic_pairs
from hf_mlo.tokenization.arguments import TokenizerArguments
from hf_mlo.tokenization.building import build_tokenizers

PAIRS = generate_synthetic_pairs("train")[:300]
GERMAN, ENGLISH = PAIRS[0]


def make_corpus(pairs=PAIRS):
    return Dataset.from_dict({"source": [pair[0] for pair in pairs], "target": [pair[1] for pair in pairs]})


def make_tokenizers(cache_dir, pairs=PAIRS, languages=("de", "en"), model=None, **flags):
    return build_tokenizers(
        TokenizerArguments(**{"vocab_size": 400, **flags}),
        source_lang=languages[0],
        target_lang=languages[1],
        model_name_or_path=model and str(model),
        train=make_corpus(pairs) if pairs else None,
        cache_dir=str(cache_dir),
    )


def encode_and_decode(tokenizers, text):
    return tokenizers.decode(tokenizers.encode_targets([text]))[0]
