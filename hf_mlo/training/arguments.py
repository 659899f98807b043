"""The arguments of `MLOTrainer`."""

import logging
import math
import sys
from dataclasses import dataclass, fields
from typing import Any, override

from transformers import Seq2SeqTrainingArguments, Trainer
from transformers.training_args import OptimizerNames

from hf_mlo.errors import UsageError
from hf_mlo.losses.registry import BUILT_IN_TERMS
from hf_mlo.training import muon
from hf_mlo.utils.limits import check_flag_limits
from hf_mlo.utils.options import option

logger = logging.getLogger(__name__)

SENTENCE_OBJECTIVES = ("expected", "greedy", "paper", "risk")
SAMPLING_MODES = ("none", "word", "sentence")
OPTIMIZERS = (*(name.value for name in OptimizerNames), muon.NAME)
METRIC_DRIVEN_SCHEDULES = ("reduce_lr_on_plateau", "greedy")
_SELECTION_FIELDS = ("metric_for_best_model", "greater_is_better")


@dataclass
class MLOTrainingArguments(Seq2SeqTrainingArguments):
    """`Seq2SeqTrainingArguments`, plus the objectives, scheduled sampling and the two stages."""

    word_loss_weight: float = option(0.8, "The weight of MLO's word term; 0 disables it.")
    sentence_loss_weight: float = option(150.0, "The weight of MLO's sentence term; 0 disables it.")
    sentence_objective: str = option("expected", "The form of the sentence term.", choices=SENTENCE_OBJECTIVES)
    sentence_loss_per_token: bool = option(
        False,
        "Multiply each sentence's BLEU by its token count, so that one weight suits any length. Try a weight of 3.",
    )
    risk_num_beams: int = option(4, "The number of candidates in the `risk` form of the sentence term.")
    gumbel_temperature: float = option(1.0, "The temperature of the distribution used by MLO's two terms.")
    gumbel_noise: bool = option(False, "Add Gumbel noise to the logits used by MLO's two terms.")
    concept_loss_weight: float = option(0.0, "The weight of concept equalization; its paper uses 1.")

    scheduled_sampling: str = option(
        "none",
        "The oracle whose tokens replace some decoder inputs: word (SS-NMT) or sentence (OR-NMT).",
        choices=SAMPLING_MODES,
    )
    sampling_decay: float = option(12.0, "k in the sampling schedule; a larger value keeps teacher forcing for longer.")
    loss_sensitive_sampling: bool = option(True, "Multiply the schedule by tanh of the last period's cross-entropy.")
    teacher_forcing_probability: float | None = option(None, "A constant probability that replaces the schedule.")
    sampling_period_steps: int | None = option(None, "The schedule's period in optimizer steps; by default an epoch.")
    oracle_num_beams: int = option(3, "The beam width of the sentence oracle.")

    subword_dropout: float = option(
        0.0, "The probability of splitting a training token in two, resampled in each epoch."
    )

    mle_pretrain_epochs: float = option(0.0, "How many of num_train_epochs come before MLO and sampling start.")
    mlo_learning_rate: float | None = option(
        None, "The learning rate at which the schedule restarts for the second stage."
    )
    early_stopping_patience: int | None = option(
        None, "Stop the last stage after this many evaluations without a better metric_for_best_model."
    )
    max_tokens_per_batch: int | None = option(
        None, "Batch by length, up to this many padded tokens on the longer side, instead of a sentence count."
    )

    optim: str = option(
        Seq2SeqTrainingArguments.optim,
        "The optimizer: one of Transformers', or muon, which uses AdamW for embeddings and vectors.",
        choices=OPTIMIZERS,
    )
    logging_nan_inf_filter: bool = option(
        False, "Disabled by default: it synchronizes with the device, and a non-finite loss stops the run anyway."
    )

    @override
    def __post_init__(self) -> None:
        self._check_values()
        unset_fields = [name for name in _SELECTION_FIELDS if getattr(self, name) is None]
        if self.optim == muon.NAME:
            self.optim = OptimizerNames.ADAMW_TORCH  # The base class rejects an unknown name.
            super().__post_init__()
            self.optim = muon.NAME
        else:
            super().__post_init__()
        self._selection_defaults = {name: getattr(self, name) for name in unset_fields}
        self._check_early_stopping()
        if self.device.type == "cpu":
            self.dataloader_pin_memory = False

    @override
    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in (defaults := vars(self).get("_selection_defaults", {})):  # An assigned value is no longer a default.
            self._selection_defaults = {key: defaults[key] for key in defaults if key != name}

    def set_default_metric(self, metric: str) -> None:
        """Set `metric_for_best_model` and derive `greater_is_better`, except where the user has specified them."""
        defaults = vars(self).get("_selection_defaults", {})
        defaults = {name: value for name, value in defaults.items() if getattr(self, name) == value}
        if len(defaults) == len(_SELECTION_FIELDS) and (self.load_best_model_at_end or self.metric_for_best_model):
            defaults["metric_for_best_model"] = metric
        current_metric = defaults.get("metric_for_best_model", self.metric_for_best_model)
        if current_metric and "greater_is_better" in defaults:
            defaults["greater_is_better"] = not current_metric.endswith("loss")
        self.__dict__.update(defaults, _selection_defaults=defaults)

    def freeze_selection(self) -> None:
        """Treat the current `metric_for_best_model` and `greater_is_better` as specified by the user."""
        self._selection_defaults = {}

    def validate(self) -> None:
        """Repeat the constructor's checks of our own arguments, for values that were assigned later."""
        self._check_values()
        self._check_early_stopping()

    @override
    def get_process_log_level(self) -> int:
        """Also warn if the caller is a trainer that ignores our arguments. Every trainer's constructor calls this."""
        caller = sys._getframe(1).f_locals.get("self")
        if isinstance(caller, Trainer) and not getattr(caller, "applies_mlo_arguments", False):
            ignored = [term_class.get_weight_flag() for term_class in BUILT_IN_TERMS if term_class(self).weight]
            ignored += [name for name, value in MLO_ARGUMENT_DEFAULTS.items() if getattr(self, name) not in (value, 0)]
            if ignored:
                logger.warning(
                    f"`{type(caller).__name__}` trains with cross-entropy only, and ignores these "
                    f"`MLOTrainingArguments`: {', '.join(dict.fromkeys(ignored))}. Use `hf_mlo.MLOTrainer`."
                )
        return super().get_process_log_level()

    def _check_values(self) -> None:
        self._check_ranges()
        check_flag_limits(vars(self))
        self._check_choices()
        if self.optim == muon.NAME:
            muon.parse_muon_options(self.optim_args)  # Raises if they are invalid.

    def _check_early_stopping(self) -> None:
        if self.early_stopping_patience and (self.eval_strategy == "no" or self.metric_for_best_model is None):
            raise UsageError("`early_stopping_patience` needs an `eval_strategy` and a `metric_for_best_model`.")

    def _check_ranges(self) -> None:
        for name in (*(term_class.get_weight_flag() for term_class in BUILT_IN_TERMS), "mle_pretrain_epochs"):
            if not 0 <= getattr(self, name) < math.inf:
                raise UsageError(f"`{name}` must be 0 or more; got {getattr(self, name)}. Use 0 to disable it.")
        hints_for_positive_arguments = {
            "gumbel_temperature": "The MLO paper uses 0.5.",
            "sampling_decay": "The MLO paper uses 12.",
            "sampling_period_steps": "Leave it unset for a period of one epoch.",
            "mlo_learning_rate": "Leave it unset to keep one schedule for both stages.",
            "early_stopping_patience": "Leave it unset to train to the end.",
            "max_tokens_per_batch": "Leave it unset to batch by sentence count.",
        }
        for name, hint in hints_for_positive_arguments.items():
            if getattr(self, name) is not None and not 0 < getattr(self, name) < math.inf:
                raise UsageError(f"`{name}` must be positive; got {getattr(self, name)}. {hint}")
        for name in ("teacher_forcing_probability", "label_smoothing_factor", "subword_dropout"):
            if getattr(self, name) is not None and not 0 <= getattr(self, name) <= 1:
                raise UsageError(f"`{name}` must be between 0 and 1; got {getattr(self, name)}.")

    def _check_choices(self) -> None:
        choices_by_name = {
            "sentence_objective": SENTENCE_OBJECTIVES,
            "scheduled_sampling": SAMPLING_MODES,
            "optim": OPTIMIZERS,
        }
        for name, choices in choices_by_name.items():
            if getattr(self, name) not in choices:
                raise UsageError(f"`{name}` must be one of {', '.join(choices)}; got {getattr(self, name)!r}.")


def prepare_trainer_arguments(args: object) -> None:
    """Raise a `UsageError` unless `args` are `MLOTrainingArguments`, and restrict them to one GPU per process."""
    if not isinstance(args, MLOTrainingArguments):
        raise UsageError(f"`MLOTrainer` takes `MLOTrainingArguments`; got `{type(args).__name__}`.")
    if args.n_gpu > 1:
        logger.warning(f"Using 1 of {args.n_gpu} GPUs. Start with `accelerate launch --multi_gpu` to use all.")
        args._n_gpu = 1


def get_data_seed(args: MLOTrainingArguments) -> int:
    return args.seed if args.data_seed is None else args.data_seed


def get_precision_flags(args: MLOTrainingArguments) -> dict[str, bool]:
    """Return `bf16` and `fp16`, whether they come from the arguments or from `accelerate launch`."""
    return {name: args.mixed_precision == name for name in ("bf16", "fp16")}


_UPSTREAM_FIELDS = {field.name for field in fields(Seq2SeqTrainingArguments)}
MLO_ARGUMENT_DEFAULTS = {
    field.name: field.default for field in fields(MLOTrainingArguments) if field.name not in _UPSTREAM_FIELDS
}
