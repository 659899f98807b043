"""Cross-entropy with label smoothing."""

from torch import Tensor


def compute_cross_entropy(log_prob: Tensor, mean_log_prob: Tensor, smoothing: float = 0.0) -> Tensor:
    """Return the cross-entropy (MLO, Eq. 7) against a target that spreads `smoothing` evenly over the vocabulary.

    Args:
        log_prob: `(batch, target_len)`, the log-probability of each label; 0 at padding.
        mean_log_prob: `(batch, target_len)`, the mean log-probability over the vocabulary; 0 at padding.

    Returns:
        `(batch,)` sums over the tokens of each sentence.
    """
    if not smoothing:
        return -log_prob.sum(dim=1)
    return -((1 - smoothing) * log_prob + smoothing * mean_log_prob).sum(dim=1)
