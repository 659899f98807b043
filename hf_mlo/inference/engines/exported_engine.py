"""The engine for a CTranslate2 export. This module must not import torch."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, override

from hf_mlo.errors import UsageError
from hf_mlo.generation.batching import MAX_SEARCH_ROWS, SentenceHypotheses, search_in_batches
from hf_mlo.generation.length_limit import resolve_max_length
from hf_mlo.inference.engines.base import Engine
from hf_mlo.inference.engines.exported_model import ExportedModel, SearchSettings
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.utils.limits import check_flag_limits


class ExportedEngine(Engine[SearchSettings]):
    def __init__(self, model: ExportedModel, tokenizers: TokenizerPair) -> None:
        super().__init__(tokenizers, model.max_positions, len(model.source_tokens))
        self._model = model
        self._target_token_ids = {token: token_id for token_id, token in enumerate(model.target_tokens)}

    @override
    def _apply_overrides(self, **overrides: Any) -> SearchSettings:
        start_tokens: dict[str, Any] = {
            "forced_bos_token_id": self.tokenizers.forced_bos_token_id,
            "decoder_start_token_id": self.tokenizers.decoder_start_token_id,
        }
        changes = {name: value for name, value in (*start_tokens.items(), *overrides.items()) if value is not None}
        check_flag_limits(changes)
        max_new_tokens = changes.pop("max_new_tokens", None)
        supported = vars(self._model.generation_config)
        if unsupported := sorted(changes.keys() - supported.keys()):
            raise UsageError(
                f"An exported model has no setting `{unsupported[0]}`. The supported ones are {', '.join(supported)}."
            )
        config = replace(self._model.generation_config, **changes)
        check_flag_limits(vars(config), "`{}` in the export's search settings")
        return replace(
            config,
            max_length=resolve_max_length(config.max_length, max_new_tokens, self._model.max_positions),
            length_penalty=config.length_penalty if config.num_beams > 1 else 1.0,
        )

    @override
    def _search(
        self, sources: list[list[int]], config: SearchSettings, n_best: int, batch_size: int
    ) -> list[SentenceHypotheses]:
        return search_in_batches(sources, partial(self._search_batches, config=config, n_best=n_best), batch_size)

    def _search_batches(
        self, batches: Iterable[list[list[int]]], config: SearchSettings, n_best: int
    ) -> Iterator[SentenceHypotheses]:
        start_token_id = None if self._model.has_start_token else config.decoder_start_token_id
        prefix_ids = [token_id for token_id in (start_token_id, config.forced_bos_token_id) if token_id is not None]
        target_prefix = [self._model.target_tokens[token_id] for token_id in prefix_ids]
        options = self._build_ctranslate2_options(config, n_best)
        # Every batch is submitted before any result is awaited, so that batches run in parallel.
        futures = []
        for batch in batches:
            futures += self._model.translator.translate_batch(
                [[self._model.source_tokens[token_id] for token_id in token_ids] for token_ids in batch],
                [target_prefix] * len(batch) if target_prefix else None,
                asynchronous=True,
                **options,
            )
        for future in futures:
            result = future.result()
            hypotheses = [[self._target_token_ids[token] for token in tokens] for tokens in result.hypotheses]
            scores = result.scores
            # CTranslate2 cannot force an end token, so append it, and normalize the score by the new length.
            for rank, token_ids in enumerate(hypotheses):
                if config.forced_eos_token_id is not None and token_ids and token_ids[-1] not in options["end_token"]:
                    scores[rank] *= (len(token_ids) / (len(token_ids) + 1)) ** config.length_penalty
                    token_ids.append(config.forced_eos_token_id)
            yield SentenceHypotheses(hypotheses, scores)

    def _build_ctranslate2_options(self, config: SearchSettings, n_best: int) -> dict[str, Any]:
        """Return the keyword arguments of `ctranslate2.Translator.translate_batch` that correspond to `config`."""
        end_token_ids = [config.eos_token_id] if isinstance(config.eos_token_id, int) else config.eos_token_id
        # As in `generate()`, `bad_words_ids` cannot suppress an end token.
        suppressed = [ids for ids in config.bad_words_ids or () if len(ids) > 1 or ids[0] not in end_token_ids]
        suppressed += [[token_id] for token_id in config.suppress_tokens or ()]
        # `max_length` includes the start token and a forced end token.
        max_decoding_length = max(1, config.max_length - (1 if config.forced_eos_token_id is None else 2))
        options = {
            "beam_size": config.num_beams,
            "num_hypotheses": n_best,
            "length_penalty": config.length_penalty,
            "repetition_penalty": config.repetition_penalty,
            "no_repeat_ngram_size": config.no_repeat_ngram_size,
            "suppress_sequences": [[self._model.target_tokens[token_id] for token_id in ids] for ids in suppressed],
            "end_token": end_token_ids,
            "max_decoding_length": max_decoding_length,
            "min_decoding_length": min(max_decoding_length, config.min_new_tokens or max(0, config.min_length - 1)),
            "max_batch_size": max(1, MAX_SEARCH_ROWS // max(config.num_beams, n_best)),
            "max_input_length": 0,
            "return_end_token": True,
            "return_scores": True,
        }
        if config.do_sample:
            options["sampling_topk"] = min(config.top_k, len(self._model.target_tokens))
            options["sampling_topp"] = config.top_p
            options["sampling_temperature"] = config.temperature
        return options
