"""The base class of the engines: it encodes sentences and decodes hypotheses, and a subclass runs the search."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

from hf_mlo.errors import UsageError
from hf_mlo.generation.batching import SentenceHypotheses
from hf_mlo.tokenization.pair import TokenizerPair

# The limit for a model that sets none. Without it, the memory for attention would be unbounded.
_DEFAULT_MAX_SOURCE_LENGTH = 4096


class SearchConfig(Protocol):
    """The fields of `GenerationConfig` that every engine's search settings have."""

    @property
    def num_beams(self) -> int: ...

    @property
    def max_length(self) -> int: ...

    @property
    def length_penalty(self) -> float | None: ...

    @property
    def do_sample(self) -> bool | None: ...


class EngineOutput(NamedTuple):
    """The hypotheses for one sentence, best first. The fields after `scores` describe the best hypothesis."""

    texts: list[str]
    scores: list[float]
    log_prob_per_token: float
    is_truncated: bool
    has_unknown_input: bool
    has_unknown_output: bool


class Engine[Config: SearchConfig](ABC):
    """Translates sentences exactly as they are given, with no splitting, masking or validation."""

    def __init__(self, tokenizers: TokenizerPair, max_positions: int | None, source_vocab_size: int) -> None:
        self.tokenizers = tokenizers
        self.max_source_length = max_positions or min(tokenizers.source.model_max_length, _DEFAULT_MAX_SOURCE_LENGTH)
        self._source_vocab_size = source_vocab_size

    @abstractmethod
    def _apply_overrides(self, **overrides: Any) -> Config:
        """Return the model's search settings with the `overrides` that are not None."""

    @abstractmethod
    def _search(
        self, sources: list[list[int]], config: Config, n_best: int, batch_size: int
    ) -> list[SentenceHypotheses]:
        """Return the hypotheses for each of `sources`, in the same order."""

    def resolve_settings(self, n_best: int, **overrides: Any) -> Config:
        """Return the search settings for `translate`. Unless `num_beams` is overridden, it is raised to `n_best`."""
        if (overrides.pop("num_return_sequences", None) or 1) > 1:
            raise UsageError(
                "`num_return_sequences` is not supported. For several translations, use `stream(n_best=N)`."
            )
        config = self._apply_overrides(**overrides)
        if n_best > config.num_beams and not config.do_sample:
            if overrides.get("num_beams") is not None:
                raise UsageError(f"`n_best` is {n_best}, so `num_beams` must be at least that; got {config.num_beams}.")
            config = self._apply_overrides(**overrides | {"num_beams": n_best})
        return config

    def fits_source_limit(self, text: str) -> bool:
        return len(self.tokenizers.encode_sources([text])[0]) <= self.max_source_length

    def translate(self, texts: Sequence[str], config: Config, n_best: int, batch_size: int) -> list[EngineOutput]:
        """Return one output per text. A text longer than `max_source_length` tokens is truncated."""
        sources = [self._truncate_source(token_ids) for token_ids in self.tokenizers.encode_sources(texts)]
        if (max_token_id := max(chain.from_iterable(sources), default=0)) >= self._source_vocab_size:
            raise UsageError(
                f"The tokenizer has tokens that the model lacks: it produced id {max_token_id}, and the model has "
                f"{self._source_vocab_size} embeddings. Use the tokenizer that the model was trained with."
            )
        results = self._search(sources, config, n_best, batch_size)
        return [self._build_output(source, result, config) for source, result in zip(sources, results, strict=True)]

    def _truncate_source(self, token_ids: list[int]) -> list[int]:
        if len(token_ids) <= self.max_source_length:
            return token_ids
        suffix_ids = self.tokenizers.source_frame.after
        return token_ids[: self.max_source_length - len(suffix_ids)] + suffix_ids

    def _build_output(self, source: list[int], hypotheses: SentenceHypotheses, config: Config) -> EngineOutput:
        best_tokens = hypotheses.tokens[0]
        length = sum(token_id >= 0 for token_id in best_tokens)  # Padding is negative.
        length_penalty = 1.0 if config.length_penalty is None else config.length_penalty
        return EngineOutput(
            texts=[text.strip() for text in self.tokenizers.decode(hypotheses.tokens)],
            scores=hypotheses.scores,
            log_prob_per_token=hypotheses.scores[0] * max(length, 1) ** (length_penalty - 1),
            is_truncated=length >= config.max_length - 1,  # `max_length` includes the start token.
            has_unknown_input=self.tokenizers.source.unk_token_id in source,
            has_unknown_output=self.tokenizers.target.unk_token_id in best_tokens,
        )
