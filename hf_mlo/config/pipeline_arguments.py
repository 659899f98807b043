"""The flags of the train command that belong to neither the data, the tokenizer, the model nor the trainer."""

from dataclasses import dataclass, field

from hf_mlo.errors import UsageError
from hf_mlo.metrics.scores import LOWER_IS_BETTER, METRIC_NAMES
from hf_mlo.metrics.user_metric import UserMetric
from hf_mlo.utils.options import option
from hf_mlo.utils.user_code import CodeReference, is_code_reference

BUILT_IN_METRICS = (*METRIC_NAMES, "token_accuracy")
# The results files use these for entries that are not scores.
_RESERVED_NAMES = ("loss", "gen_len")
_RESERVED_SUFFIXES = ("runtime", "_per_second", "_time", "samples", "tokens_seen", "_signature", "epoch")


@dataclass(frozen=True)
class PipelineArguments:
    num_beams: int | None = option(None, "The beam width of the final evaluation, the test sets and the saved model.")
    length_penalty: float | None = option(None, "Beam scores are divided by length to this power (default: 1).")
    choose_length_penalty: bool = option(False, "After training, save the length_penalty that validates best.")
    val_max_target_length: int | None = option(
        None, "The maximum number of tokens in a translation (default: max_target_length)."
    )
    metrics: list[str] | None = option(
        None,
        f"Metrics besides BLEU (default: chrf): {', '.join(BUILT_IN_METRICS)}, or your own as FILE.py:FUNCTION. The "
        "first is the default of metric_for_best_model.",
    )
    loss_terms: dict | None = option(
        None, "Your own loss terms, each as FILE.py:CLASS or FILE.py:CLASS,weight=0.1,a=2.", action="extend"
    )
    score_before: bool = option(True, "Also validate and test the starting model, to compare before and after.")
    score_lowercase: bool = option(False, "Score case-insensitively. Always on for a model trained on lowercased text.")
    score_moses_tokenize: bool = option(False, "Moses-tokenize translations and references for multi_bleu.")
    score_tokenizer: str | None = option(None, "A sacrebleu tokenizer to use instead of the target language's default.")
    pad_to_max_length: bool = option(False, "Pad every source to max_source_length and target to max_target_length.")
    ignore_pad_token_for_loss: bool = option(True, "Accepted for old command lines: padding never counts in a loss.")
    overwrite_output_dir: bool = option(False, "Move the contents of output_dir to a backup, and start a new run.")
    stop_after_pretraining: bool = option(False, "Save a checkpoint where the second stage would begin, and stop.")
    study_format: int | None = option(None, "Set by a study for its runs: the run format under which it started.")

    # The FILE.py:FUNCTION entries of `metrics`, loaded, by name.
    user_metrics: dict[str, UserMetric] = field(init=False, default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in self.metrics or ():
            if name not in BUILT_IN_METRICS and not is_code_reference(name):
                raise UsageError(
                    f"`metrics` has {name!r}. Choose from {', '.join(BUILT_IN_METRICS)}, or FILE.py:FUNCTION."
                )
        for reference in dict.fromkeys(filter(is_code_reference, self.metrics or ())):
            metric = UserMetric(reference)
            used_names = (*BUILT_IN_METRICS, *self.user_metrics, *_RESERVED_NAMES)
            if metric.name in used_names or metric.name.endswith(_RESERVED_SUFFIXES):
                raise UsageError(f"The name of the metric {metric.reference} is taken in the results. Rename it.")
            self.user_metrics[metric.name] = metric

    @property
    def metric_names(self) -> list[str]:
        """The names under which the results list the metrics, BLEU first."""
        return list(dict.fromkeys(["bleu", *(["chrf"] if self.metrics is None else self.requested_metric_names)]))

    @property
    def requested_metric_names(self) -> list[str]:
        """The names of the entries of `metrics`, in their order."""
        return [CodeReference.parse(entry).name if is_code_reference(entry) else entry for entry in self.metrics or ()]

    def is_lower_better(self, metric_name: str) -> bool:
        if metric_name in self.user_metrics:
            return self.user_metrics[metric_name].lower_is_better
        return metric_name in LOWER_IS_BETTER
