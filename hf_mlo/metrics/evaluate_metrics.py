"""The metrics as `evaluate.Metric` classes. Importing `evaluate` loads torch, so only training uses this module."""

from typing import Any, override

import evaluate
from datasets import Features, List, Value

from hf_mlo.errors import UsageError
from hf_mlo.metrics.scores import METRIC_NAMES, ScoreOptions, compute_score

_IGNORE_INDEX = -100


def load_metric(name: str, options: ScoreOptions | None = None) -> evaluate.Metric:
    """Return a metric whose `compute(predictions=..., references=...)` gives `{"score": ..., "signature": ...}`.

    `name` is one of `METRIC_NAMES`, or "token_accuracy", which needs no `options`.
    """
    if name == "token_accuracy":
        return TokenAccuracy()
    if name not in METRIC_NAMES:
        raise UsageError(f"Unknown metric {name!r}. Choose from {', '.join(METRIC_NAMES)}, token_accuracy.")
    if options is None:
        raise UsageError(f"The metric {name} requires `options`, which specifies the target language.")
    return TextMetric(name, options)


class _InMemoryMetric(evaluate.Metric):
    """A metric without cache or lock files, so it works in concurrent processes and with a read-only home directory."""

    def __init__(self, config_name: str | None = None) -> None:
        super().__init__(config_name=config_name, keep_in_memory=True)

    @override
    def _build_data_dir(self) -> str:
        return ""


class TextMetric(_InMemoryMetric):
    """The metric `name`, which is one of `METRIC_NAMES`, computed on raw text."""

    def __init__(self, name: str, options: ScoreOptions) -> None:
        # If the tokenizer is not installed, fail now rather than at the first validation.
        compute_score(name, [""], [[""]], options)
        self.options = options
        super().__init__(config_name=name)

    @override
    def _info(self) -> evaluate.MetricInfo:
        text = Value("string")
        return evaluate.MetricInfo(
            description=f"Corpus-level {self.config_name} of raw text.",
            citation="",
            inputs_description="For each sentence, a prediction, and a reference or a list of references.",
            features=[Features(predictions=text, references=List(text)), Features(predictions=text, references=text)],
        )

    @override
    def _compute(self, predictions: list[str], references: list[str | list[str]]) -> dict[str, Any]:
        reference_lists = [[reference] if isinstance(reference, str) else reference for reference in references]
        return compute_score(self.config_name, predictions, reference_lists, self.options)._asdict()


class TokenAccuracy(_InMemoryMetric):
    """The percentage of reference tokens that the model ranks first under teacher forcing."""

    @override
    def _info(self) -> evaluate.MetricInfo:
        ids = List(Value("int64"))
        return evaluate.MetricInfo(
            description="Teacher-forced token accuracy.",
            citation="",
            inputs_description=f"For each sentence, two lists of ids. A reference id of {_IGNORE_INDEX} is ignored.",
            features=Features(predictions=ids, references=ids),
        )

    @override
    def _compute(self, predictions: list[list[int]], references: list[list[int]]) -> dict[str, Any]:
        correct_count = token_count = 0
        for prediction, reference in zip(predictions, references, strict=True):
            # The two may be padded to different lengths. A reference token without a prediction counts as wrong.
            token_count += len(reference) - reference.count(_IGNORE_INDEX)
            correct_count += sum(
                predicted_id == reference_id != _IGNORE_INDEX
                for predicted_id, reference_id in zip(prediction, reference, strict=False)
            )
        return {"score": 100 * correct_count / max(token_count, 1), "signature": "unit:token|teacher-forced:yes"}
