"""A model's output layer, split from the model so that logits are computed only at the positions that need them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_mlo.model_wrappers.logits.layout import TargetLayout, build_target_layout
from hf_mlo.model_wrappers.logits.token_statistics import StatisticsRequest, TokenStatistics, compute_token_statistics
from hf_mlo.models.cpu_kernels import Linear, linear

logger = logging.getLogger(__name__)

# The maximum number of logits in memory at once: 256 MB in float32.
MAX_LOGITS = 2**26


class ProbeResult(NamedTuple):
    """What one forward pass shows about a model.

    Attributes:
        head_input_size: 0 if the model never calls its output layer.
        is_splittable: True if the logits are the output layer's result plus, at most, `final_logits_bias`.
    """

    vocab_size: int
    source_state_size: int
    head_input_size: int
    is_splittable: bool


class OutputHead:
    """Maps the features of `ModelWrapper.compute_features` to logits, and reduces those.

    Attributes:
        is_split: True if the features are the output layer's input. Otherwise they are the model's own logits, as they
            must be for a model that transforms its logits after that layer.
    """

    def __init__(self, model: PreTrainedModel, probe_result: ProbeResult, *, split: bool) -> None:
        self._model = model
        self.vocab_size = probe_result.vocab_size
        self.input_size = probe_result.head_input_size
        self.is_split = split and probe_result.is_splittable
        if split and not self.is_split:
            logger.info("This model changes its logits after the output layer, so all of them are computed at once.")

    @property
    def tokens_per_chunk(self) -> int:
        return max(1, MAX_LOGITS // self.vocab_size)

    def build_layout(self, labels: Tensor, device: torch.device | None = None) -> TargetLayout:
        """Divide the target tokens into chunks whose logits fit in `MAX_LOGITS`, with index tensors on `device`."""
        return build_target_layout(labels, self.tokens_per_chunk, device or labels.device)

    def project(self, features: Tensor) -> Tensor:
        """Map `(..., size)` features to `(..., vocab)` logits."""
        if not self.is_split:
            return features
        if (parameters := self.get_linear_parameters()) is not None:
            weight, bias = parameters
            return linear(features.to(weight.dtype), weight, bias)
        logits, final_bias = self._model.get_output_embeddings()(features), _get_final_bias(self._model)
        return logits if final_bias is None else logits + final_bias

    def get_linear_parameters(self) -> tuple[Tensor, Tensor | None] | None:
        """Return the weight and the bias if `project` is a linear map with no hooks; else None."""
        layer, final_bias = self._model.get_output_embeddings(), _get_final_bias(self._model)
        if not self.is_split or type(layer) not in (nn.Linear, Linear):
            return None
        if layer._forward_hooks or layer._forward_pre_hooks:
            return None
        if final_bias is None:
            return layer.weight, layer.bias
        return layer.weight, final_bias if layer.bias is None else layer.bias + final_bias

    def compute_statistics(
        self, features: Tensor, labels: Tensor, request: StatisticsRequest, layout: TargetLayout | None = None
    ) -> TokenStatistics:
        """Project the features at the real target tokens, and reduce their logits as `request` specifies."""
        return compute_token_statistics(features, self.project, labels, layout or self.build_layout(labels), request)

    @contextmanager
    def capture_inputs(self) -> Iterator[list[Tensor]]:
        """Inside the block, append the output layer's inputs to the yielded list, and make it compute no logits."""
        captured_inputs: list[Tensor] = []

        def capture_input(_: nn.Module, arguments: tuple[Tensor, ...]) -> Tensor:
            captured_inputs.append(arguments[0])
            return arguments[0][:, :0]

        with self._model.get_output_embeddings().register_forward_pre_hook(capture_input):
            yield captured_inputs


def probe_output_layer(model: PreTrainedModel, run_model: Callable[[], tuple[Tensor, Tensor]]) -> ProbeResult:
    """Find out whether `model` changes its logits after its output layer, by replacing that layer's output.

    Args:
        run_model: Runs a forward pass, and returns the logits and the source states.
    """
    layer = model.get_output_embeddings()
    layer_inputs: list[Tensor] = []
    layer_outputs: list[Tensor] = []

    def replace_output(_: nn.Module, arguments: tuple[Tensor, ...], logits: Tensor) -> Tensor:
        # Large values reveal soft caps and similar functions, which leave an untrained model's small logits unchanged.
        values = 30 * torch.arange(logits.numel(), device=logits.device).sin().view_as(logits).to(logits)
        layer_inputs.append(arguments[0])
        layer_outputs.append(values.clone())
        return values

    with nullcontext() if layer is None else layer.register_forward_hook(replace_output):
        logits, source_states = run_model()
    return ProbeResult(
        vocab_size=logits.size(-1),
        source_state_size=source_states.size(-1),
        head_input_size=layer_inputs[0].size(-1) if layer_inputs else 0,
        is_splittable=len(layer_outputs) == 1 and _adds_only_final_bias(model, layer_outputs[0], logits),
    )


def _adds_only_final_bias(model: PreTrainedModel, layer_output: Tensor, logits: Tensor) -> bool:
    # The comparison involves no matrix product, so its result is the same in any precision.
    expected = layer_output + getattr(model, "final_logits_bias", 0)
    return expected.shape == logits.shape and torch.allclose(expected.float(), logits.float(), rtol=1e-4, atol=1e-4)


def _get_final_bias(model: PreTrainedModel) -> Tensor | None:
    """Return the `(vocab,)` bias that the BART family adds after its output layer, if `model` has one."""
    bias = getattr(model, "final_logits_bias", None)
    return None if bias is None else bias[0]
