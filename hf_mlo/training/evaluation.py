"""Translates an evaluation batch with our beam search, and scores its references."""

import logging
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.nn import functional as F
from transformers import GenerationConfig

from hf_mlo.generation.generate import generate_hypotheses, resolve_generation_config
from hf_mlo.model_wrappers.base import ModelWrapper
from hf_mlo.model_wrappers.logits.token_statistics import StatisticsRequest

logger = logging.getLogger(__name__)

type PredictionStepOutput = tuple[Tensor | None, Tensor | tuple[Tensor | None, ...] | None, Tensor | None]


class Evaluator:
    """The trainer's prediction step under `predict_with_generate`.

    Args:
        returns_reference_scores: Pass `compute_metrics` a tuple of the translations, the best token at each position
            of the references, and the log-probability of each label.

    Attributes:
        last_generation_config: The config of the most recent search.
    """

    def __init__(self, returns_reference_scores: bool) -> None:
        self.last_generation_config: GenerationConfig | None = None
        self._returns_reference_scores = returns_reference_scores
        self._has_warned_about_length_limit = False

    def predict_batch(
        self, wrapper: ModelWrapper, inputs: Mapping[str, Tensor], overrides: Mapping[str, Any]
    ) -> PredictionStepOutput:
        """Return the loss, the predictions and the labels, as `Seq2SeqTrainer.prediction_step` does."""
        translations = self._translate_batch(wrapper, inputs, overrides)
        if "labels" not in inputs:
            return None, translations, None
        labels = inputs["labels"]
        features = wrapper.compute_features(wrapper.add_decoder_inputs(inputs)).features
        statistics = wrapper.head.compute_statistics(features, labels, StatisticsRequest(best_probs=True))
        loss = -statistics.log_prob.sum() / (labels >= 0).sum().clamp(min=1)
        if self._returns_reference_scores:
            return loss, (translations, statistics.best_tokens, statistics.log_prob), labels
        return loss, translations, labels

    def _translate_batch(
        self, wrapper: ModelWrapper, inputs: Mapping[str, Tensor], overrides: Mapping[str, Any]
    ) -> Tensor:
        config = self.last_generation_config = resolve_generation_config(wrapper, **overrides)
        has_length_limit = any(
            overrides.get(name) or getattr(wrapper.generation_config, name) for name in ("max_length", "max_new_tokens")
        )
        if not (has_length_limit or self._has_warned_about_length_limit):
            self._has_warned_about_length_limit = True
            logger.warning(
                f"No generation length limit is set, so translations may have {config.max_length} tokens, whereas "
                "`Seq2SeqTrainer` truncates them at 21. That alone can raise BLEU: to compare the two trainers, give "
                "both the same `generation_max_length`."
            )
        hypotheses = generate_hypotheses(
            wrapper, inputs["input_ids"], inputs.get("attention_mask"), config, config.num_return_sequences or 1
        )
        # The format of `Seq2SeqTrainer`: the start token, the translation, then padding up to `max_length`.
        tokens = F.pad(hypotheses.tokens.flatten(0, 1), (1, 0), value=config.decoder_start_token_id)
        tokens = F.pad(tokens, (0, config.max_length - tokens.size(1)), value=-1)
        return tokens.masked_fill(tokens < 0, wrapper.model.config.pad_token_id)
