"""Extending or trimming the vocabulary in a saved tokenizer's files.

`add_tokens` does not work for characters: it starts a new word after each, so that "cœur" decodes as "cœ ur". They are
therefore added to the subword model itself. Tokens keep their order. New ones come last, but before Marian's `<pad>`.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_mlo.errors import UsageError
from hf_mlo.tokenization.language_tags import get_language_tags
from hf_mlo.utils.optional_imports import import_extra

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

type _MergeRanker = Callable[[tuple[str, str]], float | None]
"""Returns the priority with which BPE merges two subwords (lowest first), or None if it does not merge them."""

_SPECIAL_TOKEN_FIELDS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}


def rewrite_vocabulary(
    directory: Path,
    tokenizer: PreTrainedTokenizerBase,
    flag: str,
    *,
    retained: Collection[str] | None = None,
    characters: Sequence[str] = (),
    tags: Sequence[str] = (),
) -> None:
    """Edit the files of `tokenizer`, which must be saved in `directory`.

    Args:
        flag: The flag that requested the edit, for error messages.
        retained: The tokens to keep, or None for all. The subwords from which BPE builds them are also kept.
        characters, tags: The tokens to add.
    """
    if tokenizer.is_fast:
        special_tags = tags if get_language_tags(tokenizer) else ()  # A prefix tag is an ordinary subword.
        with _edit_json(directory / "tokenizer.json") as definition:
            _rewrite_definition(definition, flag, retained, characters, tags, special_tags)
        with _edit_json(directory / "tokenizer_config.json") as config:
            config.pop("added_tokens_decoder", None)
            config["extra_special_tokens"] = [*tokenizer.extra_special_tokens, *special_tags]
    elif hasattr(tokenizer, "lang_token_to_id") or not getattr(tokenizer, "separate_vocabs", True):
        _rewrite_subword_files(directory, tokenizer, retained, characters, tags)
    else:
        raise make_unsupported_vocabulary_error(flag, f"a {type(tokenizer).__name__} such as this one")


def make_unsupported_vocabulary_error(flag: str, description: str) -> UsageError:
    return UsageError(
        f"`{flag}` cannot change {description}. It needs one BPE or SentencePiece vocabulary for both languages. "
        "Omit it."
    )


def _rewrite_definition(
    definition: dict[str, Any],
    flag: str,
    retained: Collection[str] | None,
    characters: Sequence[str],
    tags: Sequence[str],
    special_tags: Sequence[str],
) -> None:
    """Edit the contents of a fast tokenizer's tokenizer.json in place."""
    model, added_tokens = definition["model"], definition["added_tokens"]
    if model["type"] not in ("Unigram", "BPE"):
        raise make_unsupported_vocabulary_error(flag, f"a {model['type']} vocabulary")
    is_bpe = model["type"] == "BPE"
    old_tokens = sorted(model["vocab"], key=model["vocab"].get) if is_bpe else [token for token, _ in model["vocab"]]
    # Added tokens are numbered from the end of the model's vocabulary. Moving them into it preserves their ids.
    sorted_added_tokens = sorted(added_tokens, key=lambda token: token["id"])
    old_tokens += [token["content"] for token in sorted_added_tokens if token["id"] >= len(old_tokens)]
    if is_bpe and retained is not None:
        if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
            raise make_unsupported_vocabulary_error(flag, "a vocabulary that marks the ends of words")
        ranks = {tuple(pair): rank for rank, pair in enumerate(model["merges"])}
        retained = {*retained, *_iter_intermediate_subwords(retained, ranks.get)}
        model["merges"] = [pair for pair in model["merges"] if retained.issuperset((*pair, "".join(pair)))]
    tokens = [token for token in old_tokens if retained is None or token in retained] + [*characters, *tags]
    ids = {token: token_id for token_id, token in enumerate(tokens)}
    if is_bpe:
        model["vocab"] = ids
    else:
        scores = dict(model["vocab"]) | dict.fromkeys(tags, 0.0)
        min_score = min(scores.values())
        model["vocab"] = [[token, scores.get(token, min_score)] for token in tokens]
        model["unk_id"] = model["unk_id"] and ids[old_tokens[model["unk_id"]]]
    added_tokens += [{"content": tag, **_SPECIAL_TOKEN_FIELDS} for tag in special_tags]
    for token in added_tokens:
        token["id"] = ids[token["content"]]
    _update_token_ids([definition["post_processor"], definition["padding"]], ids)


def _update_token_ids(node: Any, ids: dict[str, int]) -> None:
    """Update the ids in the JSON of post-processors and padding, which store a token with its id in three forms."""
    match node:
        case {"tokens": tokens, "ids": old_ids}:
            node["ids"] = [ids.get(token, old_id) for token, old_id in zip(tokens, old_ids, strict=True)]
        case {"pad_token": token, "pad_id": old_id}:
            node["pad_id"] = ids.get(token, old_id)
        case [str(token), int(old_id)]:
            node[1] = ids.get(token, old_id)
        case dict() | list():
            for child in node.values() if isinstance(node, dict) else node:
                _update_token_ids(child, ids)


def _rewrite_subword_files(
    directory: Path,
    tokenizer: PreTrainedTokenizerBase,
    retained: Collection[str] | None,
    characters: Sequence[str],
    tags: Sequence[str],
) -> None:
    """Edit Marian's or M2M100's files: SentencePiece models split the text, and vocab.json assigns the ids."""
    schema = import_extra("sentencepiece.sentencepiece_model_pb2", "sentencepiece", "Changing this vocabulary")
    paths = [*directory.glob("*.spm"), *directory.glob("*.model")]
    models = {path: schema.ModelProto.FromString(path.read_bytes()) for path in paths}
    for model in models.values():
        if retained is not None and model.trainer_spec.model_type == model.trainer_spec.BPE:
            retained = {*retained, *_iter_intermediate_subwords(retained, _make_merge_ranker(model))}
    is_marian = hasattr(tokenizer, "spm_source")
    old_tokens = sorted(tokenizer.encoder, key=tokenizer.encoder.get)
    tokens = [token for token in old_tokens if retained is None or token in retained]
    tokens = list(dict.fromkeys([*tokens, *characters, *(tags if is_marian else ())]))
    if is_marian:  # `<pad>` must be last, because CTranslate2 drops the last row as padding.
        tokens.sort(key=lambda token: token == tokenizer.pad_token)
    ids = {token: token_id for token_id, token in enumerate(tokens)}
    (directory / "vocab.json").write_text(json.dumps(ids, indent=2), encoding="utf-8")

    # Both of Marian's models get all characters, because the source model is also the one that decodes.
    for path, model in models.items():
        _edit_subword_model(model, retained, characters)
        path.write_bytes(model.SerializeToString())

    (directory / "added_tokens.json").unlink(missing_ok=True)  # tokenizer_config.json has the same tokens.
    size_change = len(tokens) - len(old_tokens)
    with _edit_json(directory / "tokenizer_config.json") as config:
        added_tokens = {
            ids.get(token["content"], int(old_id) + size_change): token
            for old_id, token in config["added_tokens_decoder"].items()
        }
        if not is_marian:  # M2M100's vocabulary is followed by its built-in tags, then `num_madeup_words` unused rows.
            first_id = max(*added_tokens, max(tokenizer.id_to_lang_token) + size_change) + 1
            for tag_id, tag in enumerate(tags, first_id):
                added_tokens[tag_id] = {"content": tag, **_SPECIAL_TOKEN_FIELDS}
            config["extra_special_tokens"] = [*tokenizer.extra_special_tokens, *tags]
            unused_row_count = tokenizer.num_madeup_words - size_change - len(tags) if retained is None else 0
            config["num_madeup_words"] = max(unused_row_count, 0)
        config["added_tokens_decoder"] = added_tokens


def _edit_subword_model(model_proto: Any, retained: Collection[str] | None, characters: Sequence[str]) -> None:
    """Trim and extend a SentencePiece `ModelProto` in place."""
    entries = list(model_proto.pieces)
    if retained is not None:
        entries = [entry for entry in entries if entry.type != entry.NORMAL or entry.piece in retained]
        model_proto.ClearField("pieces")
        model_proto.pieces.extend(entries)
    min_score = min(entry.score for entry in entries)
    for character in sorted(set(characters) - {entry.piece for entry in entries}):
        model_proto.pieces.add(piece=character, score=min_score)


def _make_merge_ranker(model_proto: Any) -> _MergeRanker:
    ranks = {entry.piece: -entry.score for entry in model_proto.pieces if entry.type == entry.NORMAL}
    return lambda pair: ranks.get("".join(pair))


def _iter_intermediate_subwords(tokens: Iterable[str], get_rank: _MergeRanker) -> Iterator[str]:
    """Yield the result of each merge by which BPE builds each token. It applies the same merges inside any word."""
    for token in tokens:
        parts = list(token)
        while merges := [
            (rank, index) for index, pair in enumerate(pairwise(parts)) if (rank := get_rank(pair)) is not None
        ]:
            _, index = min(merges)
            parts[index : index + 2] = [parts[index] + parts[index + 1]]
            yield parts[index]


@contextmanager
def _edit_json(path: Path) -> Iterator[dict[str, Any]]:
    content = json.loads(path.read_text(encoding="utf-8"))
    yield content
    path.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")
