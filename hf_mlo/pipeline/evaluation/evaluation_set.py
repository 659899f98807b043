"""One validation or test set, which scores translations against its raw references."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import evaluate
import numpy as np
from datasets import Dataset
from transformers import EvalPrediction

from hf_mlo.data.text_sets import TextSet
from hf_mlo.generation.batching import sort_longest_first
from hf_mlo.metrics.scores import ScoreOptions, Scorer
from hf_mlo.metrics.user_metric import UserMetric
from hf_mlo.pipeline.evaluation.unfinished_translations import UnfinishedCounts, count_unfinished
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.utils.filenames import format_test_set_filename

METRIC_TITLES = {"bleu": "BLEU", "chrf": "chrF", "ter": "TER", "nist": "NIST"}


def get_start_token_overrides(tokenizers: TokenizerPair) -> dict[str, int | None]:
    """Return the generation settings that select the target language of `tokenizers`."""
    return {
        "forced_bos_token_id": tokenizers.forced_bos_token_id,
        "decoder_start_token_id": tokenizers.decoder_start_token_id,
    }


def decode_translations(sources: Sequence[str], output_ids: Iterable[Any], tokenizers: TokenizerPair) -> list[str]:
    """Return one line of text for each row of `output_ids`, with the placeholders of its source restored."""
    translations = tokenizers.unmask(sources, tokenizers.decode(output_ids))
    return [" ".join(text.splitlines()).strip() for text in translations]


class EvaluationSet:
    """The `compute_metrics` of one set. It keeps the translations and signatures of its latest call.

    Args:
        length_flag: The flag that limits the length of a translation, for the warning about truncated ones.

    Attributes:
        tokenizers: The run's tokenizers, in the direction of this set.
        metric_prefix: `eval` or `predict`, followed by the name of the set if it has one.
        dataset: The encoded pairs, longest first, so that batches contain little padding.
        translations: In the order of the corpus.
    """

    def __init__(
        self,
        text_set: TextSet,
        encoded_pairs: Dataset,
        tokenizers: TokenizerPair,
        metrics: Mapping[str, UserMetric | evaluate.Metric],
        score_options: ScoreOptions,
        length_flag: str,
    ) -> None:
        self.text_set, self.tokenizers, self.score_options = text_set, tokenizers, score_options
        self.name, self.title, self.is_test = text_set.name, text_set.title, text_set.split == "test"
        self.metric_prefix = format_test_set_filename("predict{}" if self.is_test else "eval{}", self.name)
        self._metrics, self.length_flag = metrics, length_flag
        order = sort_longest_first(encoded_pairs["source_length"][:])
        self.dataset = encoded_pairs.select(order, keep_in_memory=True)
        self._corpus_order = np.argsort(order)
        self.translations: list[str] = []
        self.signatures: dict[str, str] = {}
        self.unfinished_counts = UnfinishedCounts()
        self._check_metrics()

    @property
    def sources(self) -> list[str]:
        return self.text_set.texts["source"][:]

    @property
    def references(self) -> list[list[str]]:
        """One or more references for each source."""
        return self.text_set.texts["references"][:]

    @property
    def has_own_direction(self) -> bool:
        """True if the set has its own languages or prefix, which may differ from those of the run."""
        return bool(self.text_set.spec.direction)

    def __call__(self, prediction: EvalPrediction) -> dict[str, float]:
        """Score the output of a trainer with `run_options`, which adds the best tokens and the log-probabilities."""
        output_ids, best_token_ids, log_probs = (array[self._corpus_order] for array in prediction.predictions)
        labels = prediction.label_ids[self._corpus_order]
        output_ids = output_ids[:, 1:]  # Without the start token.
        self.translations = decode_translations(self.sources, output_ids, self.tokenizers)
        lengths = (output_ids != self.tokenizers.target.pad_token_id).sum(axis=1)
        self.unfinished_counts = count_unfinished(output_ids, lengths, (labels >= 0).sum(axis=1))
        scores = {}
        for name, metric in self._metrics.items():
            result: dict[str, Any]
            if isinstance(metric, UserMetric):
                sentence_scores = metric.score_sentences(self.translations, self.references, self.sources)
                result = {"score": fmean(sentence_scores), "signature": metric.signature}
            elif name == "token_accuracy":
                result = metric.compute(predictions=best_token_ids.tolist(), references=labels.tolist())
            else:
                result = metric.compute(predictions=self.translations, references=self.references)
            scores[name], self.signatures[name] = round(result["score"], 4), result["signature"]
        # The mean over all tokens. `Trainer` takes the mean of the batch means, which depends on the batching.
        loss = -float(log_probs[labels >= 0].mean(dtype=np.float64))
        return scores | {"gen_len": round(float(lengths.mean()), 4), "loss": loss}

    def _check_metrics(self) -> None:
        """Raise now for an error in a user's metric or a reference over TER's limit, not at the first validation."""
        sample = self.text_set.texts[:2]
        for metric in self._metrics.values():
            if isinstance(metric, UserMetric):
                metric.score_sentences(sample["target"], sample["references"], sample["source"])
        if "ter" in self._metrics:
            Scorer("ter", self.references, self.score_options)
