"""`MLOTrainer`. Its overrides of private `Trainer` methods come last, and a test checks what each of them assumes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, override

import datasets
import torch
from huggingface_hub import CommitInfo
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from transformers import PreTrainedModel, PreTrainedTokenizerBase, Seq2SeqTrainer

from hf_mlo.errors import UsageError
from hf_mlo.hub.card_builder import CardOptions, Names
from hf_mlo.hub.model_card import ModelCard
from hf_mlo.losses.base import LossTerm
from hf_mlo.losses.registry import create_run_terms
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.training import callbacks, checkpoints, muon, optimizers, selection, summary
from hf_mlo.training.arguments import MLOTrainingArguments, prepare_trainer_arguments
from hf_mlo.training.batches import BatchProvider
from hf_mlo.training.directory_lock import check_not_locked
from hf_mlo.training.evaluation import Evaluator, PredictionStepOutput
from hf_mlo.training.loader_workers import get_worker_context, prepare_collator_for_workers
from hf_mlo.training.model_bundle import ModelBundle
from hf_mlo.training.objective_provider import ObjectiveProvider
from hf_mlo.training.patching import patch_attributes
from hf_mlo.training.publisher import FINAL_COMMIT_MESSAGE, Publisher
from hf_mlo.training.run_options import RunOptions, Searches
from hf_mlo.training.scheduled_sampling.callback import find_sampling_callback
from hf_mlo.training.scheduled_sampling.decoder_inputs import apply_scheduled_sampling
from hf_mlo.training.scheduled_sampling.schedule import count_pretraining_steps
from hf_mlo.training.stages import StageCallback
from hf_mlo.training.term_log import TermLog
from hf_mlo.training.training_objective import TrainingObjective
from hf_mlo.training.trials import TrialState
from hf_mlo.utils.cpu_threads import limit_spin_waiting


class MLOTrainer(Seq2SeqTrainer):
    """A `Seq2SeqTrainer` for any encoder-decoder model. It takes the same parameters, with `MLOTrainingArguments`.

    Args:
        loss_terms: Your own `LossTerm`s, in addition to those that `args` enables.
        run_options: Set by the train command only.
    """

    applies_mlo_arguments = True
    # `training_step` averages `compute_loss` over the batches of a step, including any mean that a subclass adds.
    loss_is_scaled_for_ga: bool | None = False

    def __init__(
        self,
        model: PreTrainedModel | None = None,
        args: MLOTrainingArguments | None = None,
        *trainer_args: Any,
        loss_terms: Sequence[LossTerm] = (),
        run_options: RunOptions | None = None,
        **kwargs: Any,
    ) -> None:
        args = MLOTrainingArguments(output_dir="tmp_trainer") if args is None else args
        prepare_trainer_arguments(args)
        self.terms = create_run_terms(args, loss_terms)
        self.batches = BatchProvider(args, run_options)
        self.term_log = TermLog(self._sum_over_ranks, self._report_step_loss)
        self.publisher = Publisher(lambda: self.args, self._save_for_push, self._notify_push_begin)
        self._run_options, self._card_options = run_options, CardOptions()
        self._evaluator = Evaluator(returns_reference_scores=run_options is not None)
        self._stages = StageCallback(run_options is None or run_options.selects_across_stages)
        self._objectives = ObjectiveProvider(self.terms, run_options)
        self._argument_callbacks = callbacks.ArgumentCallbacks()
        self._trained_card_fields: dict[str, Any] = {}
        self._check_directory = partial(check_not_locked, holds_lock=run_options is not None)
        super().__init__(model, args, *trainer_args, **kwargs)
        if self.is_deepspeed_enabled or self.is_fsdp_enabled:
            raise UsageError("`MLOTrainer` reads entire embedding matrices, so it supports DDP, not FSDP or DeepSpeed.")
        if self.compute_loss_func is not None:
            raise UsageError("`compute_loss_func` would replace the objectives. Add a `LossTerm` with `loss_terms`.")
        # `compute_loss` smooths the labels and divides by the step's token count; the base class must not repeat that.
        self.label_smoother, self.model_accepts_loss_kwargs = None, True
        self.current_gradient_accumulation_steps = 1
        self._trial_state = TrialState(self.terms if self.model_init else [])
        self.add_callback(self._stages)
        self.add_callback(self.term_log)
        callbacks.add_default_callbacks(self.callback_handler, self.terms, run_options)
        self._argument_callbacks.update(self.callback_handler, args)

    # The loss

    @override
    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Tensor | int | None = None,
    ) -> Tensor | tuple[Tensor, Any]:
        """Return the MLO paper's Eq. 15: the weighted sum of the terms, per target token of the whole optimizer step.

        It is multiplied by the numbers of ranks and of accumulated batches, over which the gradients are averaged.
        In evaluation mode it returns only the cross-entropy, so that `eval_loss` is comparable across runs.
        """
        if not self.model.training:
            outputs = wrap_model(self.model).run_model(inputs)
            loss = F.cross_entropy(outputs.logits.flatten(0, 1).float(), inputs["labels"].flatten())
            return (loss, outputs) if return_outputs else loss
        terms = self._stages.get_active_terms(self.terms, self.args, self.state)
        batch = self._choose_decoder_inputs(inputs)
        sums, token_count = self._sum_terms(model, batch, terms)
        if self.is_in_train:
            self.term_log.add_batch(sums, token_count)
        if num_items_in_batch is None:
            loss = sums["loss"] / max(1, token_count)
        else:
            batch_count = self.current_gradient_accumulation_steps if self.loss_is_scaled_for_ga is False else 1
            loss = sums["loss"] * self.args.world_size / num_items_in_batch * batch_count
        # The terms never materialize all the logits, so the outputs need a separate forward pass.
        return (loss, wrap_model(self.model).run_model(inputs)) if return_outputs else loss

    def _choose_decoder_inputs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Add the reference tokens as decoder inputs. Under scheduled sampling, an oracle replaces some of them."""
        objective, sampling = self.training_objective, find_sampling_callback(self.callback_handler.callbacks)
        batch = objective.wrapper.add_decoder_inputs(inputs)
        if sampling is None or (probability := sampling.teacher_forcing_probability) >= 1:
            return batch
        with self.accelerator.autocast():
            return apply_scheduled_sampling(
                objective.wrapper, batch, objective.get_marker_ids(), probability, self.args
            )

    def _sum_terms(self, model: nn.Module, batch: dict[str, Any], terms: list[LossTerm]) -> tuple[dict, int]:
        """Return the objective's sums and the batch's target token count. In `train`, `model` wraps the objective."""
        objective, scaler = self.training_objective, self.accelerator.scaler
        layout = self.batches.get_layout(batch["labels"], objective.wrapper.head)
        token_weight = 1 / max(1, layout.token_count)
        scale = 1.0 if scaler is None else scaler.scale(torch.full((), token_weight, device=self.args.device))
        module, term_names = objective if model is self.model else model, tuple(term.name for term in terms)
        sums = module(**batch, term_names=term_names, step=(layout, objective.get_marker_ids()), loss_scale=scale)
        objective.check_first_use(sums)
        return sums, layout.token_count

    def _report_step_loss(self, sums: dict[str, Tensor]) -> None:
        if sampling := find_sampling_callback(self.callback_handler.callbacks):
            sampling.record_loss(sums["cross_entropy"], sums["tokens"])

    def _sum_over_ranks(self, tensor: Tensor) -> Tensor:
        return self.accelerator.reduce(tensor, "sum") if self.args.world_size > 1 else tensor

    @property
    def training_objective(self) -> TrainingObjective:
        """The model and its terms. It is rebuilt when `model_init` replaces the model, at each call of `train`."""
        return self._objectives.get_objective(self.model, self.args, self._get_tokenizer())

    def _get_tokenizer(self) -> PreTrainedTokenizerBase | None:
        """Return the tokenizer that `Trainer` saves with the model."""
        if self.processing_class is not None:
            return self.processing_class
        return getattr(self.data_collator, "tokenizer", None)

    # Training

    @override
    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        """Like `Trainer.train`, except that `resume_from_checkpoint=True` skips incomplete checkpoints."""
        prepare_trainer_arguments(self.args)
        self._check_directory(self.args.output_dir)
        if resume_from_checkpoint is True:
            resume_from_checkpoint = checkpoints.prepare_to_resume(self.args, self.accelerator.wait_for_everyone)
        with limit_spin_waiting(), patch_attributes(self, current_gradient_accumulation_steps=1):
            return super().train(resume_from_checkpoint, *args, **kwargs)

    @override
    def get_train_dataloader(self) -> DataLoader:
        dataset, wrapper = self.train_dataset, wrap_model(self.model)
        collator = self.batches.create_collator(self.data_collator, self._get_tokenizer(), wrapper)
        if self.batches.should_group_by_length(dataset, wrapper):
            if isinstance(dataset, datasets.Dataset):
                dataset = self._remove_unused_columns(dataset, description="Training")
            else:
                collator = self._get_collator_with_removed_columns(collator, description="Training")
            loader = self.batches.create_length_grouped_loader(dataset, collator, self._train_batch_size)
            loader = self.accelerator.prepare(loader)
        else:
            with patch_attributes(self, data_collator=collator):
                loader = super().get_train_dataloader()
        loader.device = None  # Batches stay on the CPU until `get_batch_samples` has read their labels.
        return loader

    @override
    def get_batch_samples(
        self, epoch_iterator: Iterator, num_batches: int, device: torch.device
    ) -> tuple[list, Tensor]:
        """Return the batches of one optimizer step, and their target token count over all ranks."""
        head = self.training_objective.wrapper.head
        batches, token_count = self.batches.fetch_step_batches(epoch_iterator, num_batches, head, device)
        return batches, self._sum_over_ranks(torch.full((), float(token_count), device=device)).clamp(min=1)

    @override
    def set_initial_training_values(self, args: MLOTrainingArguments, dataloader: DataLoader) -> tuple:
        self._stages.pretraining_steps = count_pretraining_steps(args, dataloader)
        return super().set_initial_training_values(args, dataloader)

    @override
    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        wrap_model(self.model).freeze_unsaved_weights()
        if is_new := self.optimizer is None or optimizers.is_outdated(self.optimizer, self.args):  # type: ignore[has-type]
            self.optimizer = None
            if self.args.optim == muon.NAME and not self.optimizer_cls_and_kwargs:
                self.optimizer = muon.Muon.from_model(self.model, self.args, self.get_decay_parameter_names(self.model))
        optimizer = super().create_optimizer(model)
        if is_new:
            optimizers.record_arguments(optimizer, self.args)
        optimizers.add_term_weights(optimizer, self.training_objective)
        return optimizer

    @override
    def create_scheduler(self, num_training_steps: int, optimizer: torch.optim.Optimizer | None = None) -> Any:
        if self.lr_scheduler is None and self.args.mlo_learning_rate is not None:  # type: ignore[has-type]
            optimizer = optimizer or self.optimizer
            assert optimizer is not None
            self.lr_scheduler = self._stages.create_scheduler(self.args, optimizer, num_training_steps)
            self._created_lr_scheduler = True
        return super().create_scheduler(num_training_steps, optimizer)

    @override
    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs.update(self.term_log.pop_means())
            if sampling := find_sampling_callback(self.callback_handler.callbacks):
                logs["teacher_forcing_probability"] = sampling.teacher_forcing_probability
        elif "train_runtime" in logs:
            self.term_log.check_finite()
            self.training_objective.check_weights_finite(self.state.global_step)
            token_count = int(self._sum_over_ranks(torch.tensor(self.batches.tokens_seen, device=self.args.device)))
            logs["train_target_tokens_per_second"] = round(token_count / max(logs["train_runtime"], 1e-4), 1)
            steps = self._stages.pretraining_steps or 0
            self._trained_card_fields = summary.get_kept_card_fields(self.args, self.terms, self.state, steps)
        super().log(logs, start_time)

    # Evaluation

    @property
    def searches(self) -> Searches:
        """The searches of the train command. Requires `run_options`."""
        assert self._run_options is not None
        return self._run_options.searches

    def set_length_penalty(self, length_penalty: float | None) -> None:
        """Use `length_penalty` for the final scores and the saved model. Requires `run_options`."""
        assert self._run_options is not None
        self._run_options = replace(self._run_options, searches=self.searches.with_length_penalty(length_penalty))

    @override
    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval", **gen_kwargs: Any
    ) -> dict[str, float]:
        if self._run_options is not None:
            gen_kwargs = vars(self.searches.validation) | gen_kwargs  # A None overrides the final search too.
        if self._run_options is None or self._run_options.validate is None or eval_dataset is not None:
            return super().evaluate(eval_dataset, ignore_keys, metric_key_prefix, **gen_kwargs)
        # One log record and one event for all sets. With a dict of datasets, early stopping would get one for each.
        self.log(metrics := self._run_options.validate(self, **gen_kwargs))
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def predict_metrics(
        self, dataset: Dataset, prefix: str, compute_metrics: Callable[..., dict] | None, **gen_kwargs: Any
    ) -> dict[str, float]:
        """Return the metrics of `predict`, by default with the final search. Requires `run_options`."""
        gen_kwargs = self.searches.final.to_kwargs() | gen_kwargs
        loss_only = self.args.prediction_loss_only or not compute_metrics  # Keep no logits that nothing would read.
        with (
            patch_attributes(self, compute_metrics=compute_metrics),
            patch_attributes(self.args, prediction_loss_only=loss_only),
        ):
            return self.predict(dataset, metric_key_prefix=prefix, **gen_kwargs).metrics

    @override
    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        # `Seq2SeqTrainer` would keep the duplicates that fill the last batch of each rank.
        self.gather_function = self.accelerator.gather_for_metrics
        # Training must draw the same random numbers whether or not it was evaluated, or stopped, here.
        with torch.random.fork_rng(devices=[self.args.device] if self.args.device.type == "cuda" else []):
            return super().evaluation_loop(*args, **kwargs)

    @override
    def prediction_step(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        prediction_loss_only: bool,
        ignore_keys: list[str] | None = None,
        **gen_kwargs: Any,
    ) -> PredictionStepOutput:
        overrides = gen_kwargs or getattr(self, "_gen_kwargs", {})
        should_generate = self.args.predict_with_generate and not prediction_loss_only and "input_ids" in inputs
        if not should_generate or not all(hasattr(self.model.generation_config, name) for name in overrides):
            with self.accelerator.autocast():
                return super().prediction_step(model, inputs, prediction_loss_only, ignore_keys, **gen_kwargs)
        wrapper = self.training_objective.wrapper
        with torch.no_grad(), self.accelerator.autocast():
            return self._evaluator.predict_batch(wrapper, self._prepare_inputs(inputs), overrides)

    # The Hub

    @property
    def hub_model_id(self) -> str | None:
        return self.publisher.hub_model_id

    @hub_model_id.setter
    def hub_model_id(self, value: str | None) -> None:
        self.publisher.hub_model_id = value

    @override
    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        """Create the repository. A failure does not stop training: it is logged, and each push tries again."""
        self.publisher.try_create_repository(token, private)

    def build_model_card(self) -> ModelCard:
        """Return the card of the current weights."""
        card = self._get_bundle().build_card(self.state, self.publisher.location, bool(self.hub_model_id))
        return replace(card, **self._trained_card_fields)  # `args` may have changed since training ended.

    @override
    def create_model_card(
        self,
        language: Names = None,
        license: str | None = None,
        tags: Names = None,
        model_name: str | None = None,
        finetuned_from: str | None = None,
        tasks: Names = None,
        dataset_tags: Names = None,
        dataset: Names = None,
        dataset_args: Names = None,
        source_prefix: str | None = None,
    ) -> None:
        """Write README.md in `output_dir`, without a request to the Hub. Later cards keep these `CardOptions`."""
        options = CardOptions(**{name: value for name, value in locals().items() if name != "self"})
        self._check_directory(self.args.output_dir)
        self._card_options = self._card_options.merge(options)
        if self.is_world_process_zero():
            self.publisher.write_card(self.build_model_card())

    @override
    def push_to_hub(
        self,
        commit_message: str | None = FINAL_COMMIT_MESSAGE,
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **card_options: Any,
    ) -> CommitInfo | Future[CommitInfo] | None:
        """Save the model and its card in `output_dir`, then push them. A failure raises a `RunError`."""
        if self.hub_model_id is None:
            self.init_hf_repo(token, private)
        self.create_model_card(**card_options)
        self.save_model(_internal_call=True)
        if not self.is_world_process_zero():
            return None
        self.publisher.restore_card()
        card, message = self.build_model_card(), commit_message or FINAL_COMMIT_MESSAGE
        future = self.publisher.push_model(card, message, token, revision, private, in_background=not blocking)
        return future.result() if blocking else future

    @override
    def save_state(self) -> None:
        self._check_directory(self.args.output_dir)
        super().save_state()

    @override
    def save_metrics(self, *args: Any, **kwargs: Any) -> None:
        self._check_directory(self.args.output_dir)
        super().save_metrics(*args, **kwargs)

    def _get_bundle(self) -> ModelBundle:
        return ModelBundle(
            wrap_model(self.model),
            self._get_tokenizer(),
            self.train_dataset,
            self.args,
            self.terms,
            self._evaluator.last_generation_config,
            self._run_options,
            self._card_options,
        )

    def _save_for_push(self, directory: Path) -> Iterable[str]:
        self._save(str(directory))
        return getattr(self._get_tokenizer(), "vocab_files_names", {}).values()

    def _notify_push_begin(self) -> None:
        self.callback_handler.on_push_begin(self.args, self.state, self.control)

    # Private methods of `Trainer`

    @override
    def _hp_search_setup(self, trial: Any) -> None:
        """Apply `args`, which the caller or `trial` may have changed. `train` always calls this, after `model_init`."""
        with self._trial_state.apply_trial(self.args, trial):
            super()._hp_search_setup(trial)
        self.args.set_default_metric("loss")
        self.args.validate()
        self._trial_state.reset_terms()
        self._objectives.update_arguments(self.args, has_new_model=self.model_init is not None)
        self._argument_callbacks.update(self.callback_handler, self.args)
        self.batches.args, self.batches.tokens_seen, self._trained_card_fields = self.args, 0, {}
        if not self.args.auto_find_batch_size:
            self._train_batch_size = self.args.train_batch_size
        if self.model_init is not None:
            self._evaluator.last_generation_config = None

    @override
    def _wrap_model(self, model: nn.Module, training: bool = True, dataloader: DataLoader | None = None) -> nn.Module:
        """Give DDP, autocast and the compiler the whole objective instead of the model."""
        return self._objectives.prepare_objective(self.training_objective, self.accelerator) if training else model

    @override
    def _run_epoch(self, *, epoch: int, **kwargs: Any) -> None:
        if selection.has_training_ended(self.state, self.callback_handler.callbacks):  # The loop would take a step.
            self.control.should_training_stop = True
            return
        self.batches.start_epoch(epoch, self.train_dataset)
        wrap_model(self.model).set_training_epoch(epoch)
        super()._run_epoch(epoch=epoch, **kwargs)

    @override
    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        if self.control.should_log or self.control.should_evaluate or self.control.should_save:
            self.term_log.check_finite()
        super()._maybe_log_save_evaluate(*args, **kwargs)

    @override
    def _evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        evaluate, pretraining_steps = partial(super()._evaluate, *args, **kwargs), self._stages.pretraining_steps or 0
        return selection.run_validation(
            evaluate, self.args, self.state, self.callback_handler.callbacks, pretraining_steps
        )

    @override
    def _get_dataloader(self, *args: Any, is_training: bool = False, **kwargs: Any) -> DataLoader:
        context = get_worker_context(self.args)
        # A score covers every sentence, and predictions are matched to references by position.
        overrides = {} if is_training else {"dataloader_drop_last": False, "dataloader_in_order": True}
        with (
            patch_attributes(self.args, dataloader_multiprocessing_context=context, **overrides),
            patch_attributes(self, data_collator=prepare_collator_for_workers(self.data_collator, context)),
        ):
            return super()._get_dataloader(*args, is_training=is_training, **kwargs)

    @override
    def _get_eval_sampler(self, eval_dataset: Dataset) -> None:
        """Always sample sequentially. With `group_by_length`, the inherited sampler shuffles the predictions."""

    @override
    def _load_callback_state(self) -> None:
        super()._load_callback_state()
        callbacks.restore_callback_states(self.callback_handler, self.state)
        selection.restore_default_metric(self.args, self.state)

    @override
    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        self.training_objective.check_weights_finite(self.state.global_step)
        checkpoint = Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}")
        self._check_directory(checkpoint.parent)
        with checkpoints.write_checkpoint(checkpoint, self.args):
            super()._save_checkpoint(model, trial)

    @override
    def _save_rng_state(self, output_dir: str) -> None:
        """These are the last files before the trainer state, so wait until those of every rank are on the disk."""
        super()._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            checkpoints.flush_to_disk(Path(output_dir))

    @override
    def _save(self, output_dir: str | None = None, state_dict: dict | None = None) -> None:
        directory, bundle = Path(output_dir or self.args.output_dir), self._get_bundle()
        self._check_directory(directory)
        with checkpoints.update_manifest(directory, self.args.should_save):
            with bundle.prepare_model_for_saving(directory):
                super()._save(output_dir, state_dict)
            if self.args.should_save:
                self.training_objective.save_terms(directory)
                bundle.save_extra_files(directory)
                callbacks.notify_model_save(self.callback_handler, directory)

    @override
    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """The inherited push sends all of `output_dir`, with pickles that contain the token, and fails silently."""
        if self.publisher.should_push_checkpoint():
            self.publisher.push_checkpoint(self.build_model_card(), Path(checkpoint_folder))

    @override
    def _finish_current_push(self) -> None:
        self.publisher.wait_for_pushes()

    @override
    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: nn.Module | None = None) -> None:
        self.training_objective.check_resumable(Path(resume_from_checkpoint))
        checkpoints.check_loadable(self.model, Path(resume_from_checkpoint), with_optimizer=True)
        super()._load_from_checkpoint(resume_from_checkpoint, model)
        self.training_objective.load_terms(Path(resume_from_checkpoint))

    @override
    def _load_best_model(self) -> None:
        self.accelerator.wait_for_everyone()
        checkpoints.check_loadable(self.model, Path(self.state.best_model_checkpoint), with_optimizer=False)
        super()._load_best_model()
        self.training_objective.load_terms(Path(self.state.best_model_checkpoint))

    @override
    def _issue_warnings_after_load(self, load_result: Any) -> None:
        """Tied weights are saved under one name, so their other names are not missing."""
        tied_keys = getattr(self.model, "all_tied_weights_keys", {})
        missing_keys = [key for key in load_result.missing_keys if key not in {*tied_keys, *tied_keys.values()}]
        super()._issue_warnings_after_load(load_result._replace(missing_keys=missing_keys))
