"""What the train command passes to `MLOTrainer` in addition to the parameters of `Seq2SeqTrainer`."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from transformers import GenerationConfig, TrainerCallback

from hf_mlo.tokenization.pair import TokenizerPair


@dataclass(frozen=True)
class SearchOverrides:
    """Generation settings that take precedence over the model's generation config. None keeps the model's value."""

    num_beams: int | None = None
    max_length: int | None = None
    length_penalty: float | None = None

    def to_kwargs(self) -> dict[str, Any]:
        """Return the values that are set, as keyword arguments for `evaluate` or `resolve_generation_config`."""
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class Searches:
    """The three beam search configurations of a run.

    Attributes:
        validation: Used by `evaluate` during training.
        final: Used for the final scores, and described on the model card.
        saved: Written as `generation_config.json` with every checkpoint, the final model and every push.
    """

    validation: SearchOverrides
    final: SearchOverrides
    saved: GenerationConfig

    def with_length_penalty(self, length_penalty: float | None) -> Self:
        """Return a copy in which `final` and `saved` use `length_penalty`."""
        saved = copy.deepcopy(self.saved)
        saved.length_penalty = length_penalty
        return replace(self, final=replace(self.final, length_penalty=length_penalty), saved=saved)


@dataclass(frozen=True)
class ModelSource:
    """The arguments that the model was loaded with. The weights of its loss terms are loaded from the same source."""

    name_or_path: str | None = None
    revision: str | None = None
    token: str | None = field(default=None, repr=False)
    cache_dir: str | None = None


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The `run_options` of `MLOTrainer`. With them, `compute_metrics` also receives the scores of the references.

    Attributes:
        tokenizers: Saved with every model. The card's snippet and subword dropout use them too.
        progress_callback: Replaces the progress output of Transformers and the notice of the objectives.
        validate: If set, `evaluate` returns `validate(trainer, **generation_kwargs)` and does not read `eval_dataset`.
        obeys_drop_last: False for a run started under format 1, whose length batches ignored `dataloader_drop_last`.
        selects_across_stages: False if only a checkpoint of the second stage can be the best, as in a study.
        card_fields: Fields of the `ModelCard` that take precedence over those that the trainer derives.
    """

    tokenizers: TokenizerPair
    searches: Searches
    model_source: ModelSource
    progress_callback: TrainerCallback
    validate: Callable[..., dict[str, float]] | None = None
    obeys_drop_last: bool = True
    selects_across_stages: bool = True
    card_fields: Mapping[str, Any] = field(default_factory=dict)


class ModelSaveCallback(TrainerCallback):
    """A callback that adds files to every saved model."""

    def on_model_save(self, directory: Path) -> None:
        """Write into `directory`: a checkpoint, `output_dir`, or the staging directory of a push."""
