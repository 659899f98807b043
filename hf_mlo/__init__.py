"""Train translation models for what they are judged on.

Only the names in `__all__` are public. They load on first use, so that `import hf_mlo` does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hf_mlo.inference.translator import Translator
    from hf_mlo.losses.base import LossTerm
    from hf_mlo.models.rnnsearch import RNNSearchConfig, RNNSearchForConditionalGeneration
    from hf_mlo.training.arguments import MLOTrainingArguments
    from hf_mlo.training.scheduled_sampling.callback import ScheduledSamplingCallback
    from hf_mlo.training.trainer import MLOTrainer

__version__ = "0.1.0"
__all__ = [
    "LossTerm",
    "MLOTrainer",
    "MLOTrainingArguments",
    "RNNSearchConfig",
    "RNNSearchForConditionalGeneration",
    "ScheduledSamplingCallback",
    "Translator",
]

_MODULES = {
    "LossTerm": "losses.base",
    "MLOTrainer": "training.trainer",
    "MLOTrainingArguments": "training.arguments",
    "RNNSearchConfig": "models.rnnsearch",
    "RNNSearchForConditionalGeneration": "models.rnnsearch",
    "ScheduledSamplingCallback": "training.scheduled_sampling.callback",
    "Translator": "inference.translator",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'hf_mlo' has no attribute {name!r}")
    import_module("hf_mlo.models")  # Registers our architectures with the Auto classes.
    return getattr(import_module(f"hf_mlo.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
