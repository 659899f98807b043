"""The sentence term (MLO, Eqs. 10-14): BLEU over soft n-gram counts.

Labels and outputs are token ids, negative at padding, and q is the Gumbel-softmax of Eq. 17. Each public function
returns `(batch,)` scores in [0, 1]; a row with no label scores 0. They are excluded from `torch.compile`, because
Inductor fails on the n-gram tables, which shrink with each order, once the sequence length varies.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

MAX_ORDER = 4
# A lower bound on each precision keeps its logarithm finite. Adding a constant to the counts would do that too, but
# then lowering every probability raises the score, and models learn to exploit that.
PRECISION_FLOOR = 0.01


@torch.compiler.disable
def compute_expected_bleu(reference_probs: Tensor, labels: Tensor) -> Tensor:
    """Return the `expected` form, from each reference n-gram's expected count over all positions of the training pass.

    Args:
        reference_probs: `(batch, target_len, target_len)`; entry `[b, t, r]` is the probability of label r under q at
            position t, and 0 at padding.
        labels: `(batch, target_len)`.
    """
    matches, totals = [], []
    tables = zip(
        _iterate_ngram_tables(reference_probs), _iterate_ngram_tables(_match_tokens(labels, labels)), strict=True
    )
    for ngram_probs, is_same_ngram in tables:
        soft_counts, counts = ngram_probs.sum(dim=1), is_same_ngram.sum(dim=1)
        # An n-gram that occurs k times appears at k positions, so each position contributes 1/k of its matches.
        matches.append((torch.minimum(soft_counts, counts) / counts.clamp(min=1)).sum(dim=1))
        totals.append((counts > 0).sum(dim=1))
    ngram_counts = torch.stack(totals)
    return _compute_geometric_mean(torch.stack(matches) / ngram_counts.clamp(min=1), ngram_counts > 0)


@torch.compiler.disable
def compute_output_bleu(outputs: Tensor, probs: Tensor, labels: Tensor) -> Tensor:
    """Return the `greedy` form: soft matches divided by the number of output n-grams, with BLEU's brevity penalty.

    Args:
        outputs: `(batch, output_len)` decoded tokens.
        probs: `(batch, output_len)`, their probabilities under q. With all ones, the result is smoothed sentence BLEU.
        labels: `(batch, target_len)`.
    """
    matches, _, totals = _count_output_ngrams(outputs, probs, labels)
    reference_lengths = (labels >= 0).sum(dim=1)
    brevity_penalty = (1 - reference_lengths / totals[0].clamp(min=1)).clamp(max=0).exp()
    is_counted = (totals > 0) & (reference_lengths > 0)
    return brevity_penalty * _compute_geometric_mean(matches / totals.clamp(min=1), is_counted)


@torch.compiler.disable
def compute_paper_bleu(best_tokens: Tensor, best_probs: Tensor, labels: Tensor) -> Tensor:
    """Return the `paper` form: soft matches divided by soft counts (Eq. 12).

    Args:
        best_tokens: `(batch, target_len)`, the argmax of q at each position of the training pass.
        best_probs: `(batch, target_len)`, their probabilities under q.
        labels: `(batch, target_len)`.
    """
    matches, soft_totals, totals = _count_output_ngrams(best_tokens.masked_fill(labels < 0, -1), best_probs, labels)
    return _compute_geometric_mean(matches / soft_totals.clamp(min=1e-30), totals > 0)


def _count_output_ngrams(outputs: Tensor, probs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the clipped soft matches, the sum of soft counts, and the number of n-grams; each is `(orders, batch)`."""
    matches, soft_totals, totals = [], [], []
    ngram_probs = probs
    output_tables = _iterate_ngram_tables(_match_tokens(outputs, outputs))
    reference_tables = _iterate_ngram_tables(_match_tokens(outputs, labels))
    for shift, (is_same_ngram, is_in_reference) in enumerate(zip(output_tables, reference_tables, strict=True)):
        if shift:
            ngram_probs = ngram_probs[:, :-1] * probs[:, shift:]
        counts, soft_counts = is_same_ngram.sum(dim=2), (is_same_ngram * ngram_probs[:, None]).sum(dim=2)
        matches.append((torch.minimum(soft_counts, is_in_reference.sum(dim=2)) / counts.clamp(min=1)).sum(dim=1))
        soft_totals.append((ngram_probs * (counts > 0)).sum(dim=1))
        totals.append((counts > 0).sum(dim=1))
    return torch.stack(matches), torch.stack(soft_totals), torch.stack(totals)


def _match_tokens(left: Tensor, right: Tensor) -> Tensor:
    """Return a `(batch, left_len, right_len)` table that is 1 where two real tokens are equal, and 0 elsewhere."""
    return ((left[:, :, None] == right[:, None]) & (left >= 0)[:, :, None]).float()


def _iterate_ngram_tables(token_table: Tensor) -> Iterator[Tensor]:
    """For each order n, yield a table over pairs of n-grams: the products of n diagonal entries of `token_table`."""
    products = token_table
    yield products
    for shift in range(1, MAX_ORDER):
        products = products[:, :-1, :-1] * token_table[:, shift:, shift:]
        yield products


def _compute_geometric_mean(precisions: Tensor, is_counted: Tensor) -> Tensor:
    """Average `(orders, batch)` precisions over the orders where `is_counted` is True; 0 for a sentence with none."""
    log_precisions = torch.log(PRECISION_FLOOR + (1 - PRECISION_FLOOR) * precisions) * is_counted
    order_counts = is_counted.sum(dim=0)
    return (log_precisions.sum(dim=0) / order_counts.clamp(min=1)).exp() * (order_counts > 0)
