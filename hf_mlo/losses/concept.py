"""Concept equalization (Eqs. 1 and 2 of its paper): a source and its translation should sum to the same vector."""

from typing import override

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_mlo.losses.base import BuiltInTerm
from hf_mlo.losses.batch import TermBatch
from hf_mlo.losses.functional.concept import Equalizer
from hf_mlo.model_wrappers.base import ModelSizes
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.utils.filenames import EQUALIZER_FILE


class ConceptTerm(BuiltInTerm):
    name = "concept_loss"

    @override
    def build(self, model: PreTrainedModel, sizes: ModelSizes) -> None:
        self._modules.pop("equalizer", None)  # That of a previous model.
        if not self.weight:
            return
        self.equalizer = Equalizer(sizes.encoder, sizes.embedding, device="cpu", dtype=torch.float32)
        if wrap_model(model).is_pretrained:  # A random layer would send meaningless gradients into a trained encoder.
            for parameter in self.equalizer.parameters():
                nn.init.zeros_(parameter)

    @override
    def forward(self, batch: TermBatch) -> Tensor:
        return self.equalizer.compute_distance(
            batch.encoder_states, batch.source_mask, batch.target_embeddings, batch.labels
        )

    @override
    def describe(self, start_note: str = "") -> str:
        return f"concept equalization (weight {self.weight:g})"

    @override
    def get_save_target(self) -> tuple[str, nn.Module]:
        return EQUALIZER_FILE, getattr(self, "equalizer", self)
