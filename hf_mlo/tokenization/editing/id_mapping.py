"""Mapping the ids of an extended or trimmed vocabulary to the rows of the pretrained model's embeddings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from hf_mlo.tokenization.language_tags import get_language_tags, get_tag_ids

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


@dataclass(frozen=True)
class IdMapping:
    """How to rearrange a model's embeddings after its vocabulary was edited.

    Attributes:
        old_ids: Maps the new id to the old id, for each token that is in both vocabularies.
        new_tags: Maps the id of each new language tag to the old ids whose mean embedding initializes it.
        old_size: The size of the old vocabulary. A model may have unused rows beyond it.
    """

    old_ids: dict[int, int]
    new_tags: dict[int, list[int]]
    old_size: int
    is_trimmed: bool = False

    @classmethod
    def from_tokenizers(
        cls,
        old_tokenizer: PreTrainedTokenizerBase,
        new_tokenizer: PreTrainedTokenizerBase,
        related_codes: Mapping[str, str | None],
        is_trimmed: bool,
    ) -> Self:
        """`related_codes` maps each new language to the one that initializes its tag, or to None for all of them."""
        old_tokens = list_tokens(old_tokenizer)
        old_id_by_token = {token: token_id for token_id, token in enumerate(old_tokens)}
        old_ids = {}
        for new_id, token in enumerate(list_tokens(new_tokenizer)):
            # The same id is tried first, because some vocabularies contain a token twice.
            if new_id < len(old_tokens) and old_tokens[new_id] == token:
                old_ids[new_id] = new_id
            elif token in old_id_by_token:
                old_ids[new_id] = old_id_by_token[token]
        old_tag_ids, new_tag_ids = get_tag_ids(old_tokenizer), get_tag_ids(new_tokenizer)
        new_tags = {
            new_tag_ids[code]: [old_tag_ids[related_code]] if related_code else list(old_tag_ids.values())
            for code, related_code in related_codes.items()
        }
        return cls(old_ids, new_tags, len(old_tokens), is_trimmed)


def list_tokens(tokenizer: PreTrainedTokenizerBase) -> list[str]:
    """Return all tokens in the order of their ids, including M2M100's tags, which `len(tokenizer)` excludes."""
    size = max(len(tokenizer), max(get_language_tags(tokenizer).values(), default=0) + 1)
    return tokenizer.convert_ids_to_tokens(list(range(size)))
