"""Trimming a pretrained vocabulary to the tokens that given corpora need."""

import re
from collections.abc import Iterable
from pathlib import Path

from datasets import Dataset

from hf_mlo.tokenization.editing.id_mapping import list_tokens
from hf_mlo.tokenization.editing.vocabulary_files import make_unsupported_vocabulary_error, rewrite_vocabulary
from hf_mlo.tokenization.language_tags import get_tag_ids
from hf_mlo.tokenization.pair import TokenizerPair

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
# Tokenizer classes hard-code the ids of their first few tokens.
_FIXED_IDS = range(4)
# `Translator` replaces placeholders with these masks, even if the corpora have none.
_MASKS = " ".join(f"X{number}" for number in range(1, 31))


def trim_vocabulary(
    tokenizers: TokenizerPair, corpora: Iterable[Dataset], prefixes: Iterable[str], directory: Path
) -> None:
    """Save trimmed `tokenizers` in `directory`. They split `corpora` as before, and still cover the same characters.

    `prefixes` are the prefixes of the model's other tasks, whose tokens are also retained.
    """
    tokenizer = tokenizers.source
    if tokenizers.target is not tokenizer:
        raise make_unsupported_vocabulary_error("trim_vocabulary", "separate vocabularies")
    used_ids = {*_FIXED_IDS, *tokenizer.all_special_ids, *tokenizer.added_tokens_decoder}
    used_ids.update(get_tag_ids(tokenizer).values())
    used_ids.update(*tokenizers.encode_sources([_MASKS]), *tokenizers.encode_targets([_MASKS]))
    used_ids.update(*(tokenizer.encode(prefix) for prefix in prefixes))
    for corpus in corpora:
        for batch in corpus.select_columns(["source", "target"]).iter(batch_size=1000):
            sources, targets = tokenizers.mask_pairs(batch["source"], batch["target"])
            used_ids.update(*tokenizers.encode_sources(sources), *tokenizers.encode_targets(targets))
    tokens = list_tokens(tokenizer)
    used_tokens = {token for token_id, token in enumerate(tokens) if token_id in used_ids}
    character_tokens = {token for token in tokens if len(token) == 1}
    # A longer token may be the only one that contains some character.
    fallback_tokens = {
        token for token in tokens if not character_tokens.issuperset(token) or _BYTE_TOKEN.fullmatch(token)
    }
    tokenizers.save_pretrained(directory)
    rewrite_vocabulary(
        directory, tokenizer, "trim_vocabulary", retained=used_tokens | character_tokens | fallback_tokens
    )
