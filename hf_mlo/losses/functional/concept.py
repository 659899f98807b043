"""Concept equalization (Eqs. 1 and 2 of its paper)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Equalizer(nn.Linear):
    """The equalizing layer, from a source concept to the space of the target embeddings. Only training uses it."""

    def compute_distance(
        self, encoder_states: Tensor, source_mask: Tensor, target_embeddings: Tensor, labels: Tensor
    ) -> Tensor:
        """Return the Euclidean distance between the source concept and the target concept of each sentence pair.

        Args:
            encoder_states: `(batch, source_len, hidden)`, the states of the encoder's top layer.
            source_mask: `(batch, source_len)`, True at real tokens.
            target_embeddings: `(vocab, embed)`, the decoder's embedding matrix, unscaled.
            labels: `(batch, target_len)`, negative at padding.

        Returns:
            `(batch,)` float32 distances; 0 for a row with no label.
        """
        target_mask = labels >= 0
        with torch.autocast(encoder_states.device.type, enabled=False):
            # Sums, not means: in the paper, a concept grows with the sentence's length.
            source_concept = (encoder_states.float() * source_mask[..., None]).sum(dim=1)
            label_embeddings = F.embedding(labels.clamp(min=0), target_embeddings).float()
            target_concept = (label_embeddings * target_mask[..., None]).sum(dim=1)
            return torch.linalg.vector_norm(self(source_concept) - target_concept, dim=-1) * target_mask.any(dim=1)
