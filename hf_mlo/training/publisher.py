"""Writes model cards, and pushes a loadable model and nothing else to the Hub."""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from huggingface_hub import CommitInfo
from transformers.trainer_utils import HubStrategy

from hf_mlo.hub.files import CARD_FILE, collect_publishable_files, copy_without_local_paths
from hf_mlo.hub.model_card import ModelCard, write_card_file
from hf_mlo.hub.repository import Repository, Upload, describe_error, get_directory_name, resolve_repository_name
from hf_mlo.training.arguments import MLOTrainingArguments
from hf_mlo.training.checkpoints import get_checkpoint_step
from hf_mlo.utils.filenames import STATE_FILE

logger = logging.getLogger(__name__)

FINAL_COMMIT_MESSAGE = "End of training"


class Publisher:
    """Publishes the models of one trainer.

    Args:
        get_args: Returns the trainer's current arguments, which a user's program may replace.
        save_model: Saves the model in a directory, and returns the names of its tokenizer's vocabulary files.
        notify_push_begin: Called before each push.

    Attributes:
        hub_model_id: The name of the repository with its owner, once it has been created.
    """

    def __init__(
        self,
        get_args: Callable[[], MLOTrainingArguments],
        save_model: Callable[[Path], Iterable[str]],
        notify_push_begin: Callable[[], object],
    ) -> None:
        self.hub_model_id: str | None = None
        self._get_args, self._save_model, self._notify_push_begin = get_args, save_model, notify_push_begin
        self._last_card_text: str | None = None
        self._has_warned_about_local_base = False

    @property
    def location(self) -> str:
        """The name by which the card's snippet loads the model: the repository, or else that of `output_dir`."""
        args = self._get_args()
        return self.hub_model_id or args.hub_model_id or get_directory_name(args.output_dir)

    @cached_property
    def _repository(self) -> Repository:
        args = self._get_args()
        return Repository(resolve_repository_name(args.hub_model_id, args.output_dir))

    def try_create_repository(self, token: str | None, private: bool | None) -> None:
        """Create the repository from the first process, and log a failure. An invalid name raises on every rank."""
        name = self._repository.name
        if self._get_args().process_index == 0:
            try:
                self._create_repository(token, private)
            except Exception as error:
                logger.warning(f"Could not create {name} on the Hub: {describe_error(error)} Pushes will try again.")

    def write_card(self, card: ModelCard) -> None:
        """Write `card` to `output_dir`. An existing card is backed up, unless this publisher wrote it."""
        text = card.render()
        write_card_file(Path(self._get_args().output_dir), text, replaceable_text=self._last_card_text)
        self._last_card_text = text

    def restore_card(self) -> None:
        """Write the last card again, since PEFT edits the file whenever it saves a model."""
        Path(self._get_args().output_dir, CARD_FILE).write_text(str(self._last_card_text), encoding="utf-8")

    def should_push_checkpoint(self) -> bool:
        args = self._get_args()
        if args.process_index != 0 or args.hub_strategy == HubStrategy.END:
            return False
        return not self._repository.is_busy or args.hub_always_push or args.hub_strategy == HubStrategy.ALL_CHECKPOINTS

    def push_checkpoint(self, card: ModelCard, checkpoint: Path) -> None:
        """Push the current model in the background, with a copy in a subdirectory if `hub_strategy` requests one."""
        step = get_checkpoint_step(checkpoint)
        self._repository.wait_for_pushes(max_pending=1)  # Each pending push keeps a copy of the model on the disk.
        card = replace(card, in_progress_step=step, scores=())
        self.push_model(card, f"Training in progress, step {step}", checkpoint=checkpoint, in_background=True)

    def push_final_model(self, card: ModelCard) -> list[str]:
        """Push the model in memory, without changing `output_dir`. Return the message of every failed push so far."""
        future = self.push_model(card, FINAL_COMMIT_MESSAGE, in_background=False)
        if future.exception() is None:
            logger.info(f"Pushed the model to {future.result().commit_url}.")
        return self._repository.failures

    def push_model(
        self,
        card: ModelCard,
        message: str,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        *,
        checkpoint: Path | None = None,
        in_background: bool,
    ) -> Future[CommitInfo]:
        """Start a push. A failure is not raised: it is set on the future, and recorded by the repository."""
        args, repository, upload = self._get_args(), self._repository, None
        self._notify_push_begin()
        try:
            self._create_repository(token, private)
            upload = Upload(message, revision or args.hub_revision, token or args.hub_token)
            # The repository's owner is known only once it has been created.
            card = replace(card, usage=replace(card.usage, location=repository.name, is_pushed=True))
            upload.files = self._stage_files(Path(upload.staging_directory.name), card, checkpoint)
        except Exception as error:
            if upload is not None:
                upload.staging_directory.cleanup()
            failure = repository.record_failure(message, error, should_log=in_background)
            failure.__cause__ = error
            future = Future[CommitInfo]()
            future.set_exception(failure)
            return future
        return repository.push(upload, in_background=in_background)

    def wait_for_pushes(self) -> None:
        if "_repository" in vars(self):  # Without a push, `output_dir` need not be a valid repository name.
            self._repository.wait_for_pushes()

    def _create_repository(self, token: str | None, private: bool | None) -> None:
        args = self._get_args()
        self._repository.create(token or args.hub_token, args.hub_private_repo if private is None else private)
        self.hub_model_id = self._repository.name

    def _stage_files(self, directory: Path, card: ModelCard, checkpoint: Path | None) -> dict[str, Path]:
        """Save the model in `directory`, and return the files to upload by their paths in the repository.

        A separate save keeps the other files of `output_dir` private, and lets training continue during the upload.
        """
        if card.usage.is_adapter and card.base_model is None and not self._has_warned_about_local_base:
            self._has_warned_about_local_base = True
            logger.warning(
                "The adapter's base model is local and is not pushed, so only users who have it can load the adapter. "
                "Name its repository with `finetuned_from`, or push the result of `merge_and_unload()`."
            )
        vocabulary_filenames = self._save_model(directory)
        (directory / CARD_FILE).write_text(card.render(), encoding="utf-8")
        files = collect_publishable_files(directory, vocabulary_filenames, card.base_model)
        strategy = self._get_args().hub_strategy
        if checkpoint is None or strategy == HubStrategy.EVERY_SAVE:
            return files
        copy_without_local_paths(checkpoint / STATE_FILE, directory / STATE_FILE, {})
        checkpoint_files = {name: path for name, path in files.items() if name != CARD_FILE}
        checkpoint_files[STATE_FILE] = directory / STATE_FILE
        subdirectory = "last-checkpoint" if strategy == HubStrategy.CHECKPOINT else checkpoint.name
        return files | {f"{subdirectory}/{name}": path for name, path in checkpoint_files.items()}
