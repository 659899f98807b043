"""What accompanies the weights of a saved model: its generation config, its tokenizer settings and its card."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset
from transformers import GenerationConfig, PreTrainedTokenizerBase, TrainerState

from hf_mlo.generation.generate import resolve_generation_config
from hf_mlo.hub.card_builder import CardOptions, build_model_card
from hf_mlo.hub.model_card import ModelCard
from hf_mlo.losses.base import LossTerm
from hf_mlo.model_wrappers.base import ModelWrapper
from hf_mlo.models.saved_code import remove_stale_code
from hf_mlo.training.arguments import MLOTrainingArguments
from hf_mlo.training.patching import patch_attributes
from hf_mlo.training.run_options import RunOptions
from hf_mlo.training.source_prefix import save_source_prefix
from hf_mlo.training.summary import find_current_metrics, get_training_card_fields
from hf_mlo.utils.atomic_write import apply_default_mode
from hf_mlo.utils.filenames import ADAPTER_WEIGHTS_FILE, MODEL_WEIGHTS, find_files


@dataclass(frozen=True)
class ModelBundle:
    """A trainer's model, with the data from which its accompanying files are made.

    Attributes:
        last_generation_config: The config of the trainer's most recent search, if there was one.
    """

    wrapper: ModelWrapper
    tokenizer: PreTrainedTokenizerBase | None
    train_dataset: Dataset | None
    args: MLOTrainingArguments
    terms: list[LossTerm]
    last_generation_config: GenerationConfig | None
    run_options: RunOptions | None
    card_options: CardOptions

    @contextmanager
    def prepare_model_for_saving(self, directory: Path) -> Iterator[None]:
        """Adjust the model and the arguments while `Trainer._save` writes them to `directory`."""
        # By default a model saves itself on the first node only, regardless of `save_on_each_node`.
        model_attributes: dict[str, Any] = {"should_save_on_this_rank": lambda is_main_process: is_main_process}
        if self.run_options is not None:  # The model's own config may fail the validation in `save_pretrained`.
            model_attributes["generation_config"] = self.run_options.searches.saved
        with (
            patch_attributes(self.args, hub_token=None),  # The arguments are pickled, and a token must not be.
            remove_stale_code(directory, self.wrapper.model),
            patch_attributes(self.wrapper.model, **model_attributes),
        ):
            yield
        adapter_files = (f"{name}/{ADAPTER_WEIGHTS_FILE}" for name in getattr(self.wrapper.model, "peft_config", ()))
        for path in find_files(directory, (*MODEL_WEIGHTS, *adapter_files)):
            apply_default_mode(path)

    def save_extra_files(self, directory: Path) -> None:
        """Save the generation config and the tokenizer settings with which the model should translate."""
        if self.run_options is not None:
            self.run_options.tokenizers.save_pretrained(directory)
            self.run_options.searches.saved.save_pretrained(directory)
            return
        if getattr(self.wrapper.model, "generation_config", None) is not None:
            # The config of the last evaluation, or else the one that an evaluation would use.
            generation_config = self.last_generation_config or resolve_generation_config(
                self.wrapper, num_beams=self.args.generation_num_beams, max_length=self.args.generation_max_length
            )
            generation_config.save_pretrained(directory)
        save_source_prefix(directory, self.tokenizer, self.train_dataset, self.card_options.source_prefix)

    def build_card(self, state: TrainerState, location: str, is_pushed: bool) -> ModelCard:
        """Return the card of the current weights. `location` is the name by which its snippet loads the model."""
        card = build_model_card(
            self.wrapper,
            self.tokenizer if self.run_options is None else self.run_options.tokenizers,
            self.train_dataset,
            location=location,
            is_pushed=is_pushed,
            metrics=find_current_metrics(state, self.args.load_best_model_at_end),
            options=self.card_options,
        )
        fields: dict[str, Any] = {"generation": self.last_generation_config}
        if state.global_step:
            fields |= get_training_card_fields(self.args, self.terms, state.epoch)
        if self.run_options is not None:
            searches = self.run_options.searches
            if self.args.predict_with_generate:
                fields["generation"] = resolve_generation_config(self.wrapper, **searches.final.to_kwargs())
            if self.args.do_train:
                fields["saved_generation"] = searches.saved
            fields |= self.run_options.card_fields
        return replace(card, **fields)
