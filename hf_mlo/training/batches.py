"""Builds the training data loader, and counts each step's target tokens without synchronizing with the device."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset
from transformers import PreTrainedTokenizerBase
from transformers.trainer_utils import has_length, seed_worker

from hf_mlo.data.batching import LengthBatchSampler, compute_pair_lengths
from hf_mlo.data.mixture import Mixture
from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.base import ModelWrapper
from hf_mlo.model_wrappers.device_transfer import move_batch_to_device
from hf_mlo.model_wrappers.head import OutputHead
from hf_mlo.model_wrappers.logits.layout import TargetLayout
from hf_mlo.training.arguments import MLOTrainingArguments, get_data_seed
from hf_mlo.training.loader_workers import get_worker_context, prepare_collator_for_workers
from hf_mlo.training.run_options import RunOptions
from hf_mlo.training.subword_dropout import SubwordDropoutCollator

logger = logging.getLogger(__name__)


class BatchProvider:
    """Supplies the trainer with training batches.

    Attributes:
        sampler: None unless batches are grouped by length.
        tokens_seen: The number of target tokens that this rank has trained on.
    """

    def __init__(self, args: MLOTrainingArguments, run_options: RunOptions | None) -> None:
        self.args = args
        self.sampler: LengthBatchSampler | None = None
        self.tokens_seen = 0
        self._obeys_drop_last = run_options is None or run_options.obeys_drop_last
        self._target_tokenizer = None if run_options is None else run_options.tokenizers.target
        self._epoch = torch.zeros((), dtype=torch.int64)
        self._step_layouts: list[tuple[Tensor, TargetLayout]] = []

    def create_collator(
        self, collator: Callable[..., Any], tokenizer: PreTrainedTokenizerBase | None, wrapper: ModelWrapper
    ) -> Callable[..., Any]:
        """Return the collator for training: `collator`, preceded by subword dropout if that is enabled."""
        collator = prepare_collator_for_workers(collator, get_worker_context(self.args))
        if not self.args.subword_dropout:
            return collator
        if tokenizer is None:
            raise UsageError("`subword_dropout` requires a tokenizer. Pass it to the trainer as `processing_class`.")
        return SubwordDropoutCollator(
            collator,
            source_tokenizer=tokenizer,
            target_tokenizer=self._target_tokenizer or tokenizer,
            probability=self.args.subword_dropout,
            seed=get_data_seed(self.args),
            max_length=wrapper.max_positions,
            # In shared memory, so that persistent workers see the epoch change.
            epoch=self._epoch.share_memory_(),
        )

    def should_group_by_length(self, dataset: Dataset | None, wrapper: ModelWrapper) -> bool:
        """Return True if the arguments request length-grouped batches and `dataset` can be indexed."""
        is_indexable = has_length(dataset) and not isinstance(dataset, IterableDataset)
        if self.args.max_tokens_per_batch and not is_indexable:
            raise UsageError("`max_tokens_per_batch` sorts `train_dataset`, so it requires one that can be indexed.")
        is_requested = bool(self.args.max_tokens_per_batch) or self.args.train_sampling_strategy == "group_by_length"
        if is_indexable and is_requested and wrapper.uses_batch_norm:
            logger.warning(
                "Batch normalization learns statistics from length-grouped batches that do not hold in evaluation, "
                "which lowers scores. Use `--train_sampling_strategy random`, without `max_tokens_per_batch`."
            )
        return is_indexable and is_requested

    def create_length_grouped_loader(self, dataset: Any, collator: Callable[..., Any], batch_size: int) -> DataLoader:
        args = self.args
        self.sampler = LengthBatchSampler(
            *(dataset.lengths if isinstance(dataset, Mixture) else compute_pair_lengths(dataset)),
            max_sentences=batch_size,
            max_tokens=args.max_tokens_per_batch,
            seed=get_data_seed(args),
            drop_last=args.dataloader_drop_last and self._obeys_drop_last,
        )
        if self.sampler.drop_last and len(self.sampler) < args.world_size:
            raise UsageError(
                f"`dataloader_drop_last` drops all {len(dataset)} training pairs, because they do not fill a batch for "
                "each process. Disable it, or use smaller batches."
            )
        return DataLoader(
            dataset,
            batch_sampler=self.sampler,
            collate_fn=collator,
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory,
            persistent_workers=args.dataloader_persistent_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            multiprocessing_context=get_worker_context(args),
            in_order=args.dataloader_in_order,
            worker_init_fn=partial(seed_worker, num_workers=args.dataloader_num_workers, rank=args.process_index),
        )

    def start_epoch(self, epoch: int, dataset: Dataset | None) -> None:
        """Set the epoch directly, since `set_epoch` does not pass the wrappers of a resumed run on several ranks."""
        if self.sampler is not None:
            self.sampler.epoch = epoch
        if isinstance(dataset, Mixture):
            dataset.epoch.fill_(epoch)
        self._epoch.fill_(epoch)

    def fetch_step_batches(
        self, epoch_iterator: Iterator[Any], batch_count: int, head: OutputHead, device: torch.device
    ) -> tuple[list[Any], int]:
        """Return the batches of one optimizer step on `device`, and their target token count, taken on the CPU."""
        batches, self._step_layouts = [], []
        for batch in islice(epoch_iterator, batch_count):
            if "labels" not in batch:
                raise UsageError(f"A training batch needs `labels`; this one has {', '.join(batch)}.")
            device_batch = move_batch_to_device(batch, device)
            batches.append(device_batch)
            self._step_layouts.append((device_batch["labels"], head.build_layout(batch["labels"], device)))
        token_count = sum(layout.token_count for _, layout in self._step_layouts)
        self.tokens_seen += token_count
        return batches, token_count

    def get_layout(self, labels: Tensor, head: OutputHead) -> TargetLayout:
        """Return the layout that `fetch_step_batches` built for `labels`, or build one if it did not fetch them."""
        for step_labels, layout in self._step_layouts:
            if step_labels is labels:
                return layout
        return head.build_layout(labels)
