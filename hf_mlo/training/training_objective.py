"""The differentiable part of a step as one module, so that DDP, autocast and `torch.compile` wrap all of it."""

import logging
from pathlib import Path
from typing import Any, Self, override

import torch
from accelerate import DistributedDataParallelKwargs
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_mlo.errors import DivergenceError, UsageError
from hf_mlo.losses.base import BuiltInTerm, LossTerm, sum_terms, sum_terms_and_metrics
from hf_mlo.losses.batch import StepContext, TermBatch
from hf_mlo.losses.fused_linear_loss import FusedLinearLoss, can_fuse_linear_loss
from hf_mlo.losses.term_file import TermFile
from hf_mlo.model_wrappers.base import ModelSizes, evaluation_mode
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.model_wrappers.logits.layout import TargetLayout
from hf_mlo.model_wrappers.logits.token_statistics import StatisticsRequest
from hf_mlo.training.arguments import MLOTrainingArguments
from hf_mlo.training.run_options import ModelSource
from hf_mlo.training.scheduled_sampling.decoder_inputs import find_marker_ids
from hf_mlo.utils.backups import backup_file
from hf_mlo.utils.filenames import TERM_WEIGHTS, find_files

logger = logging.getLogger(__name__)


class TrainingObjective(nn.Module):
    """A model and its loss terms. A call without `step`, and any unknown attribute, is forwarded to the model.

    Attributes:
        files: One for each term that has weights. Saving, resuming and the optimizer iterate over this list.
        files_missing_from_checkpoint: Those that the resumed checkpoint lacks, because their terms had not started.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        terms: list[LossTerm],
        args: MLOTrainingArguments,
        tokenizer: PreTrainedTokenizerBase | None,
    ) -> None:
        super().__init__()
        self.translation_model, self.term_modules = model, nn.ModuleList(terms)
        self.terms, self.args, self._tokenizer = terms, args, tokenizer
        # Splitting off the head adds and removes a hook at every step, which would make `torch.compile` recompile.
        self.wrapper = wrap_model(model, split_head=not args.torch_compile)
        sizes = self.wrapper.sizes
        for term in terms:
            _build_term(term, model, sizes, args.seed)
            term.to(self.wrapper.target_embeddings.device)
        self.files = sorted(filter(None, (TermFile(term, model) for term in terms)), key=lambda file: file.filename)
        self.files_missing_from_checkpoint: list[TermFile] = []
        self._marker_ids: Tensor | None = None
        self._fused_linear_loss = FusedLinearLoss()
        # The parameters that each user term has after `build`, until `check_first_use` has seen the term.
        self._unchecked_terms = {term: set(term.parameters()) for term in terms if not isinstance(term, BuiltInTerm)}

    @override
    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "translation_model":
                raise
            return getattr(self.translation_model, name)

    @override
    def forward(
        self,
        *model_args: Any,
        term_names: tuple[str, ...] = (),
        step: tuple[TargetLayout, Tensor] | None = None,
        loss_scale: Tensor | float = 1.0,
        **inputs: Any,
    ) -> Any:
        """Return each of `term_names` summed over the batch, their weighted sum as `loss`, and the logged metrics.

        Args:
            step: The layout of the labels, and the result of `get_marker_ids`.
            loss_scale: The approximate factor by which the caller will multiply `loss` before the backward pass.
        """
        if step is None:
            return self.translation_model(*model_args, **inputs)
        layout, marker_ids = step
        terms = [term for term in self.terms if term.name in term_names]
        device_type = inputs["labels"].device.type
        autocast_dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else None
        request = StatisticsRequest(self.args.gumbel_temperature, self.args.gumbel_noise)
        context = StepContext(self.wrapper, marker_ids, request, autocast_dtype)
        batch = TermBatch(context, inputs, tuple(name for term in terms for name in term.required_statistics), layout)
        fusable_terms = [term for term in terms if isinstance(term, BuiltInTerm) and term.uses_only_statistics]
        with torch.autocast(device_type, enabled=False):
            # The other terms run first: once one has computed the statistics of the whole batch, fusing saves nothing.
            other_sums = sum_terms([term for term in terms if term not in fusable_terms], batch)
            if fusable_terms and can_fuse_linear_loss(batch):
                sums = self._fused_linear_loss.sum_terms(fusable_terms, batch, loss_scale)
            else:
                sums = sum_terms_and_metrics(fusable_terms, batch)
        sums |= other_sums | {"loss": sums["loss"] + other_sums["loss"]}
        return {name: sums[name] for name in ("cross_entropy", *term_names, "token_accuracy", "loss")}

    @override
    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for file in self.files:
            for module in file.frozen_modules.values():
                module.eval()  # A frozen module, such as a teacher, runs without dropout.
        return self

    def update_arguments(self, args: MLOTrainingArguments, source: ModelSource) -> bool:
        """Use `args`, and build the built-in terms that they enable. Return True if that has added parameters."""
        self.args, new_files = args, list[TermFile]()
        for term in self.terms:
            if isinstance(term, BuiltInTerm) and not any(file.term is term for file in self.files):
                _build_term(term, self.translation_model, self.wrapper.sizes, args.seed)
                term.to(self.wrapper.target_embeddings.device)
                new_files += filter(None, [TermFile(term, self.translation_model)])
        self.files = sorted([*self.files, *new_files], key=lambda file: file.filename)
        self.load_pretrained_terms(source, new_files)
        return bool(new_files)

    def configure_ddp(self, ddp_kwargs: DistributedDataParallelKwargs) -> None:
        """Make DDP search for unused parameters if a step may skip some, which would otherwise abort the process.

        `Trainer` disables that search under activation checkpointing.
        """
        args, config = self.args, self.translation_model.config
        skips_layers = any(getattr(module, "layerdrop", 0) for module in self.translation_model.modules())
        is_reentrant = args.activation_checkpointing and (args.activation_checkpointing_kwargs or {}).get(
            "use_reentrant"
        )
        if skips_layers and args.world_size > 1 and (is_reentrant or args.ddp_find_unused_parameters is False):
            raise UsageError(
                "The model has layerdrop, so on several ranks it needs `ddp_find_unused_parameters`, and activation "
                "checkpointing without `use_reentrant`. Omit these arguments, or set the layerdrop to 0 in its config."
            )
        skips_terms = any(file.term.second_stage_only or not file.term.weight for file in self.files)
        if args.ddp_find_unused_parameters is not None:
            ddp_kwargs.find_unused_parameters = args.ddp_find_unused_parameters
        elif skips_layers or skips_terms or hasattr(config, "num_experts"):
            ddp_kwargs.find_unused_parameters = True

    def check_first_use(self, sums: dict[str, Tensor]) -> None:
        """Report a user term that would silently have no effect: it creates parameters late, or has no gradient."""
        for term in [term for term in self._unchecked_terms if term.name in sums]:
            if set(term.parameters()) - self._unchecked_terms.pop(term):
                raise UsageError(f"The term {term.name} makes parameters in `forward`. Create them in `build`.")
            if torch.is_grad_enabled() and not sums[term.name].requires_grad:
                logger.warning(f"The term {term.name} has no gradient, so it is logged but trains nothing.")

    def get_marker_ids(self) -> Tensor:
        """Return the result of `find_marker_ids`, computed lazily because `train` may change the special tokens."""
        if self._marker_ids is None:
            marker_ids = find_marker_ids(self.wrapper, self._tokenizer)
            self._marker_ids = torch.tensor(marker_ids, device=self.wrapper.target_embeddings.device)
        return self._marker_ids

    def load_pretrained_terms(self, source: ModelSource, files: list[TermFile]) -> None:
        """Load those of `files` that were saved with a pretrained model."""
        if not self.wrapper.is_pretrained:
            return
        name_or_path = source.name_or_path or self.translation_model.name_or_path
        for file in files:
            file.load_from_model(name_or_path, revision=source.revision, token=source.token, cache_dir=source.cache_dir)

    def check_resumable(self, checkpoint: Path) -> None:
        """Raise a `UsageError` if `checkpoint` has other term files than this run, except for new second-stage terms.

        The optimizer's state is matched to parameters by their order, so any other difference would misalign it.
        """
        saved_filenames = {path.name for path in find_files(checkpoint, TERM_WEIGHTS)}
        self.files_missing_from_checkpoint = [
            file for file in self.files if file.filename not in saved_filenames and file.term.second_stage_only
        ]
        expected_filenames = {file.filename for file in self.files if file not in self.files_missing_from_checkpoint}
        if mismatched_filenames := saved_filenames ^ expected_filenames:
            filename = min(mismatched_filenames)
            term = next((term for term in self.terms if term.get_save_target()[0] == filename), None)
            setting = (
                f"`{term.get_weight_flag()}` {term.weight:g}" if isinstance(term, BuiltInTerm) else "these `loss_terms`"
            )
            raise UsageError(
                f"{checkpoint} was trained {'with' if filename in saved_filenames else 'without'} the term whose "
                f"weights are in {filename}, so it cannot resume with {setting}. Load it as the model of a new run."
            )

    def save_terms(self, directory: Path) -> None:
        """Write the term files into `directory`. Only a checkpoint gets the weights of frozen modules."""
        is_checkpoint = directory.name.startswith("checkpoint-")
        files = {file.filename: file for file in self.files if file.get_state_dict(include_frozen=is_checkpoint)}
        for path in find_files(directory, TERM_WEIGHTS):
            if path.name not in files:  # It belongs to a previous model, and a later run would load it.
                backup_file(path)
        for file in files.values():
            file.save(directory, include_frozen=is_checkpoint)

    def load_terms(self, checkpoint: Path) -> None:
        for file in self.files:
            if (checkpoint / file.filename).is_file():
                file.load(checkpoint / file.filename)

    def check_weights_finite(self, step: int) -> None:
        """Raise a `DivergenceError` for a non-finite weight, which appears one step before the loss shows it."""
        weights = dict(self.translation_model.named_parameters())
        for file in self.files:
            weights |= {f"{file.term.name}.{name}": weight for name, weight in file.get_state_dict().items()}
        names = [name for name, weight in weights.items() if weight.requires_grad]
        is_finite = torch.stack([weights[name].isfinite().all().to(self.args.device) for name in names]).tolist()
        if not all(is_finite):
            raise DivergenceError(
                f"The weight {names[is_finite.index(False)]} is not finite after step {step}. Training has stopped, "
                "and earlier checkpoints are unchanged. Try a lower learning rate.",
                step,
            )


def dry_run_term(
    term: LossTerm,
    model: PreTrainedModel,
    args: MLOTrainingArguments,
    tokenizer: PreTrainedTokenizerBase | None,
    batch: dict[str, Tensor],
) -> None:
    """Run a temporary instance of a term on `batch` to find errors, without changing the model or the RNG state."""
    objective = TrainingObjective(model, [term], args, tokenizer)
    step = objective.wrapper.head.build_layout(batch["labels"]), objective.get_marker_ids()
    with evaluation_mode(objective), torch.random.fork_rng(devices=[]):
        sums = objective(**objective.wrapper.add_decoder_inputs(batch), term_names=(term.name,), step=step)
        objective.check_first_use(sums)


def _build_term(term: LossTerm, model: PreTrainedModel, sizes: ModelSizes, seed: int) -> None:
    # A run and its control, which lacks the term, must draw the same random numbers afterwards.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        term.build(model, sizes)
    if any(map(nn.parameter.is_lazy, term.parameters())):
        raise UsageError(f"The term {term.name} has a lazy layer. Create it in `build`, which receives the sizes.")
