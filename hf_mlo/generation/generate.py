"""Translates token ids under a `GenerationConfig`: with our beam search if it can, and with `generate()` otherwise."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from hf_mlo.errors import UsageError
from hf_mlo.generation.batching import MAX_SEARCH_ROWS, SentenceHypotheses, SourceBatch, search_in_batches
from hf_mlo.generation.beam_search import PADDING, BeamSearch, Hypotheses, Proposals, force_tokens
from hf_mlo.generation.length_limit import resolve_max_length
from hf_mlo.model_wrappers.base import ModelWrapper, SearchModel, to_id_tuple
from hf_mlo.models.cpu_kernels import cache_weight_layouts, find_top_k
from hf_mlo.utils.limits import check_flag_limits

# The fields of `GenerationConfig` that our beam search implements.
_SUPPORTED_FIELDS = {
    "num_beams",
    "length_penalty",
    "early_stopping",
    "max_length",
    "max_new_tokens",
    "min_length",
    "min_new_tokens",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "bad_words_ids",
    "suppress_tokens",
    "renormalize_logits",
    "bos_token_id",
    "eos_token_id",
    "pad_token_id",
    "decoder_start_token_id",
}
# The fields that change no translation.
_IGNORED_FIELDS = {"use_cache", "transformers_version", "output_attentions", "output_hidden_states"}


def resolve_generation_config(
    model: SearchModel, base_config: GenerationConfig | None = None, /, **overrides: Any
) -> GenerationConfig:
    """Return a validated generation config, whose `max_length` is set and within the model's positions.

    Args:
        base_config: The config to copy; by default the model's.
        overrides: Fields to replace in the copy. A value of None keeps the field.
    """
    config = copy.deepcopy(model.generation_config if base_config is None else base_config)
    overrides = {name: value for name, value in overrides.items() if value is not None}
    check_flag_limits(overrides)
    if "max_length" in overrides:
        config.max_new_tokens = None
    for name, value in overrides.items():
        if not hasattr(config, name):
            raise UsageError(f"`{name}` is not a generation setting. `transformers.GenerationConfig` lists them.")
        setattr(config, name, value)
    config.max_length = resolve_max_length(config.max_length, config.max_new_tokens, model.max_positions)
    config.max_new_tokens = None
    if config.num_beams is None:
        config.num_beams = 1
    check_flag_limits(vars(config), "`{}` in the model's generation_config.json")
    if config.num_beams == 1:
        # Transformers raises an error when it saves a config that sets these for greedy search.
        config.length_penalty = config.early_stopping = None
    if config.decoder_start_token_id is None:
        config.decoder_start_token_id = config.bos_token_id
    config._from_model_config = False
    return config


def generate_in_batches(
    model: SearchModel,
    sources: Sequence[list[int]],
    config: GenerationConfig,
    *,
    pad_token_id: int | None,
    batch_size: int,
    n_best: int = 1,
) -> list[SentenceHypotheses]:
    """Return the `n_best` hypotheses for each of the unpadded `sources`, in their order."""

    def search_batches(batches: Iterable[SourceBatch]) -> Iterator[SentenceHypotheses]:
        for batch in batches:
            rows = [torch.tensor(source) for source in batch]
            input_ids = pad_sequence(rows, batch_first=True, padding_value=PADDING).to(model.device)
            is_real = input_ids != PADDING
            input_ids = input_ids.masked_fill(~is_real, pad_token_id or 0)
            tokens, scores = generate_hypotheses(model, input_ids, is_real.long(), config, n_best)
            yield from map(SentenceHypotheses, tokens.tolist(), scores.tolist())

    with cache_weight_layouts():
        return search_in_batches(sources, search_batches, batch_size)


def generate_hypotheses(
    model: SearchModel, input_ids: Tensor, attention_mask: Tensor | None, config: GenerationConfig, n_best: int = 1
) -> Hypotheses:
    """Return the `n_best` hypotheses for each row of a padded batch. `config` is from `resolve_generation_config`."""
    if _is_supported_by_beam_search(config):
        search = partial(_run_beam_search, model)
    elif isinstance(model, ModelWrapper):
        search = partial(_run_transformers_generate, model)
    else:
        names = ", ".join(sorted(_find_unsupported_fields(config))) or "its special tokens"
        raise UsageError(f"An ensemble supports greedy or beam search only, and not these settings: {names}.")

    max_sentences = max(1, MAX_SEARCH_ROWS // max(config.num_beams, n_best))
    results = []
    with model.evaluation_mode():
        for start in range(0, len(input_ids), max_sentences):
            rows = slice(start, start + max_sentences)
            results.append(
                search(input_ids[rows], None if attention_mask is None else attention_mask[rows], config, n_best)
            )
    max_length = max(result.tokens.size(-1) for result in results)
    tokens = [F.pad(result.tokens, (0, max_length - result.tokens.size(-1)), value=PADDING) for result in results]
    return Hypotheses(torch.cat(tokens), torch.cat([result.scores for result in results]))


def _find_unsupported_fields(config: GenerationConfig) -> set[str]:
    """Return the fields of `config` that differ from their defaults, and that our beam search does not implement."""
    defaults = config._get_default_generation_params()
    changed_fields = {name for name, value in config.to_diff_dict().items() if value != defaults.get(name)}
    return {name for name in changed_fields - _SUPPORTED_FIELDS - _IGNORED_FIELDS if not name.startswith("_")}


def _is_supported_by_beam_search(config: GenerationConfig) -> bool:
    return (
        not _find_unsupported_fields(config)
        and all(len(word) == 1 for word in config.bad_words_ids or ())
        and len(to_id_tuple(config.forced_eos_token_id)) <= 1
        and isinstance(config.decoder_start_token_id, int)
    )


def _run_beam_search(
    model: SearchModel, input_ids: Tensor, attention_mask: Tensor | None, config: GenerationConfig, n_best: int
) -> Hypotheses:
    search = BeamSearch(
        propose=partial(_propose_tokens, config),
        num_beams=config.num_beams,
        end_tokens=to_id_tuple(config.eos_token_id),
        length_penalty=1.0 if config.length_penalty is None else config.length_penalty,
        early_stopping=config.early_stopping or False,
    )
    start_tokens = input_ids.new_full((len(input_ids),), config.decoder_start_token_id)
    max_lengths = torch.full_like(start_tokens, config.max_length - 1)
    tokens, scores = search(model, input_ids, attention_mask, start_tokens, max_lengths)
    return Hypotheses(tokens[:, :n_best], scores[:, :n_best])


def _propose_tokens(config: GenerationConfig, logits: Tensor, step: int, sentences: Tensor, count: int) -> Proposals:
    """Return the `count` likeliest tokens that `config` allows. Its constraints apply in the order of `generate()`."""
    log_probs = logits.contiguous()
    torch.log_softmax(log_probs, -1, out=log_probs)
    end_tokens = to_id_tuple(config.eos_token_id)
    banned_tokens = [token for (token,) in config.bad_words_ids or () if token not in end_tokens]
    min_new_tokens = config.min_new_tokens or (config.min_length or 0) - 1
    if step < min_new_tokens:
        banned_tokens += end_tokens
    if banned_tokens:
        log_probs[..., banned_tokens] = -torch.inf
    last_step = config.max_length - 2
    for forced_step, token_ids in ((0, config.forced_bos_token_id), (last_step, config.forced_eos_token_id)):
        if step == forced_step and token_ids is not None:
            log_probs = force_tokens(log_probs, torch.full_like(sentences, to_id_tuple(token_ids)[0]))
    if config.suppress_tokens:
        log_probs[..., list(config.suppress_tokens)] = -torch.inf
    if config.renormalize_logits:
        log_probs = log_probs.log_softmax(-1)
    return find_top_k(log_probs, count)


def _run_transformers_generate(
    wrapper: ModelWrapper, input_ids: Tensor, attention_mask: Tensor | None, config: GenerationConfig, n_best: int
) -> Hypotheses:
    config = copy.deepcopy(config)
    config.num_return_sequences, config.return_dict_in_generate, config.output_scores = n_best, True, True
    tokens, outputs = wrapper.generate_with_transformers(input_ids, attention_mask, config)
    is_end = torch.isin(tokens, tokens.new_tensor(to_id_tuple(config.eos_token_id))).long()
    is_after_end = is_end.cumsum(dim=1) > is_end
    scores = getattr(outputs, "sequences_scores", None)
    if scores is None:  # Only beam search returns them.
        step_scores = wrapper.model.compute_transition_scores(outputs.sequences, outputs.scores, normalize_logits=True)
        scores = step_scores.masked_fill(is_after_end, 0).sum(dim=1) / (~is_after_end).sum(dim=1)
    return Hypotheses(tokens.masked_fill(is_after_end, PADDING).unflatten(0, (-1, n_best)), scores.view(-1, n_best))
