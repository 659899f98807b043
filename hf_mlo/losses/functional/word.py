"""The word term (MLO, Eqs. 8 and 9)."""

from torch import Tensor


def compute_word_loss(similarity: Tensor) -> Tensor:
    """Return the negated expected cosine between the embeddings of the predicted token and of the label.

    Args:
        similarity: `(batch, target_len)`, `sum_v q(v) cos(e_v, e_label)`; 0 at padding.

    Returns:
        `(batch,)` sums over the tokens of each sentence.
    """
    return -similarity.sum(dim=1)
