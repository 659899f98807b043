"""Saves and loads a term's parameters and buffers, in a file beside the model."""

import logging
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor, nn
from transformers.utils import cached_file

from hf_mlo.errors import UsageError
from hf_mlo.losses.base import LossTerm
from hf_mlo.model_wrappers.weight_checks import check_finite, read_tensors
from hf_mlo.utils.atomic_write import apply_default_mode
from hf_mlo.utils.format_version import check_format_version

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_MAX_REASON_LENGTH = 200


class TermFile:
    """The saved state of one term. An instance is falsy if the term has no state.

    A term may hold a reference to the model or to a part of it. The model's tensors are not part of the term's state.

    Attributes:
        frozen_modules: By name, the term's submodules whose parameters are all frozen, such as a teacher. Only
            checkpoints include them: a saved model must neither publish a teacher nor impose it on the next run.
    """

    def __init__(self, term: LossTerm, model: nn.Module) -> None:
        self.term, self._model = term, model
        self.filename, self._module = term.get_save_target()
        excluded_modules = {self._module, *model.modules()}
        self.frozen_modules = {
            name: module
            for name, module in self._module.named_modules()
            if module not in excluded_modules and _is_frozen(module)
        }

    def __bool__(self) -> bool:
        return bool(self.get_state_dict())

    def get_state_dict(self, include_frozen: bool = True) -> dict[str, Tensor]:
        """Return the term's parameters and buffers themselves, not copies, without those of the model."""
        model_tensor_ids = {id(tensor) for tensor in self._model.state_dict(keep_vars=True).values()}
        tensors = {
            name: tensor
            for name, tensor in self._module.state_dict(keep_vars=True).items()
            if id(tensor) not in model_tensor_ids
        }
        return tensors if include_frozen else self._exclude_frozen(tensors)

    def save(self, directory: Path, include_frozen: bool) -> None:
        # safetensors rejects tensors that share memory, as tied weights do, so each is cloned.
        state_dict = self.get_state_dict(include_frozen)
        tensors = {name: tensor.detach().contiguous().clone() for name, tensor in state_dict.items()}
        save_file(tensors, directory / self.filename, metadata={"format_version": str(FORMAT_VERSION)})
        apply_default_mode(directory / self.filename)

    def load(self, path: Path, include_frozen: bool = True) -> None:
        """Load the term's state from `path`, which must have exactly the term's tensor names and shapes."""
        tensors, metadata = read_tensors(path)
        check_format_version(int(metadata.get("format_version", FORMAT_VERSION)), FORMAT_VERSION, path)
        if not include_frozen:
            tensors = self._exclude_frozen(tensors)
        saved_shapes, expected_shapes = _get_shapes(tensors), _get_shapes(self.get_state_dict(include_frozen))
        if saved_shapes != expected_shapes:
            raise UsageError(
                f"{path} holds {saved_shapes}, but the term {self.term.name} has {expected_shapes}. Restore the term's "
                "previous code, or give it another `name` and start a new run from this model."
            )
        # A buffer may be infinite by design, as a mask or a running minimum is.
        check_finite(path, ((name, tensors[name]) for name, _ in self._module.named_parameters() if name in tensors))
        self._module.load_state_dict(tensors, strict=False)

    def load_from_model(self, name_or_path: str, **hub_kwargs: Any) -> None:
        """Load the term's state from a model's directory or Hub repository, if that has the file."""
        try:
            path = cached_file(name_or_path, self.filename, _raise_exceptions_for_missing_entries=False, **hub_kwargs)
        except (OSError, ValueError) as error:
            reason = " ".join(str(error).split())[:_MAX_REASON_LENGTH]
            logger.warning(
                f"Could not look for {self.filename} in {name_or_path}, so the term {self.term.name} starts from new "
                f"weights. ({reason})"
            )
            return
        if path is not None:
            self.load(Path(path), include_frozen=False)
            logger.info(f"Loaded the weights of the term {self.term.name} from {self.filename} in {name_or_path}.")

    def _exclude_frozen(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        prefixes = tuple(f"{name}." for name in self.frozen_modules)
        return {name: tensor for name, tensor in tensors.items() if not name.startswith(prefixes)}


def _is_frozen(module: nn.Module) -> bool:
    """Return True if `module` has parameters, and none of them requires a gradient."""
    parameters = list(module.parameters())
    return bool(parameters) and not any(parameter.requires_grad for parameter in parameters)


def _get_shapes(tensors: dict[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}
