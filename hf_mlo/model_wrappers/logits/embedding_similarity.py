"""Cosine similarities between target embeddings, for MLO's word term (Eq. 8)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from hf_mlo.model_wrappers.logits.layout import Chunk
from hf_mlo.models.cpu_kernels import accumulate_product, linear


class EmbeddingSimilarity:
    """Computes cosines between the rows of a `(vocab, embed)` matrix.

    The matrix gets no gradient from them. Otherwise the word term could be minimized by making all embeddings equal.
    """

    def __init__(self, embeddings: Tensor) -> None:
        self._embeddings = embeddings.detach().float()
        self._inverse_norms = torch.linalg.vector_norm(self._embeddings, dim=1).clamp(min=1e-12).reciprocal()

    @torch.no_grad()
    def compute_cosines(self, chunk: Chunk, vocab_size: int) -> Tensor:
        """Return the `(tokens, vocab_size)` cosines between each token's label and every token of the vocabulary."""
        cosines = linear(self._normalize_label_embeddings(chunk), self._embeddings).mul_(self._inverse_norms)
        if cosines.size(1) != vocab_size:  # Some models pad either the embeddings or the output layer.
            cosines = F.pad(cosines, (0, vocab_size - cosines.size(1)))
        return cosines.index_select(0, chunk.label_index)

    @torch.no_grad()
    def write_cosines(self, chunk: Chunk, output: Tensor, buffer: Tensor) -> None:
        """Write the result of `compute_cosines` to `output`, overwriting `buffer`, which has the same shape."""
        distinct_cosines = buffer[: len(chunk.distinct_labels)].zero_()
        width = min(len(self._embeddings), output.size(1))
        label_embeddings = self._normalize_label_embeddings(chunk)
        products = accumulate_product(distinct_cosines[:, :width], label_embeddings, self._embeddings[:width].T)
        products.mul_(self._inverse_norms[:width])
        torch.index_select(distinct_cosines, 0, chunk.label_index, out=output)

    def _normalize_label_embeddings(self, chunk: Chunk) -> Tensor:
        labels = chunk.distinct_labels
        return self._embeddings.index_select(0, labels) * self._inverse_norms.index_select(0, labels)[:, None]
