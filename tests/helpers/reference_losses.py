"""Reference implementations of the loss terms: loops over one sentence that follow docs/methods.md.

`q` is a `(length, vocab)` tensor of probabilities, and `reference` a list of token ids.
"""

import math
from collections import Counter

import torch

PRECISION_FLOOR = 0.01


def compute_cross_entropy(logits, reference, smoothing=0.0):
    total = 0
    for position, label in enumerate(reference):
        target = torch.full_like(logits[position], smoothing / logits.size(1))
        target[label] += 1 - smoothing
        total = total - (target * logits[position].log_softmax(0)).sum()
    return total


def compute_word_loss(q, reference, embeddings):
    total = 0
    for position, label in enumerate(reference):
        cosines = torch.cosine_similarity(embeddings.detach(), embeddings[label].detach(), dim=1)
        total = total - (q[position] * cosines).sum()
    return total


def compute_concept_loss(encoder_states, reference, embeddings, equalizer):
    target = sum(embeddings[label] for label in reference)
    return (equalizer.weight @ sum(encoder_states) + equalizer.bias - target).square().sum().sqrt()


def compute_expected_bleu(q, reference):
    precisions = []
    for order in range(1, min(4, len(reference)) + 1):
        ngrams = _list_ngrams(reference, order)
        matches = 0
        for ngram, count in Counter(ngrams).items():
            soft_count = sum(
                math.prod(q[start + j, token] for j, token in enumerate(ngram)) for start in range(len(ngrams))
            )
            matches = matches + torch.minimum(soft_count, soft_count.new_tensor(count))
        precisions.append(matches / len(ngrams))
    return _compute_geometric_mean(precisions)


def compute_output_bleu(q, output, reference, soft_totals=False):
    precisions = []
    for order in range(1, min(4, len(output)) + 1):
        soft_counts = Counter()
        for start, ngram in enumerate(_list_ngrams(output, order)):
            soft_counts[ngram] = soft_counts[ngram] + math.prod(q[start + j, token] for j, token in enumerate(ngram))
        counts = Counter(_list_ngrams(reference, order))
        matches = sum(torch.minimum(value, value.new_tensor(counts[ngram])) for ngram, value in soft_counts.items())
        precisions.append(matches / (sum(soft_counts.values()) if soft_totals else len(output) - order + 1))
    return min(1.0, math.exp(1 - len(reference) / len(output))) * _compute_geometric_mean(precisions)


def compute_paper_bleu(q, reference):
    return compute_output_bleu(q, q.argmax(1).tolist(), reference, soft_totals=True)


def compute_candidates_bleu(candidates, logits, reference, temperature):
    weights, scores = [], []
    for candidate, candidate_logits in zip(candidates, logits, strict=True):
        weights.append((-compute_cross_entropy(candidate_logits, candidate) / len(candidate) / temperature).exp())
        scores.append(compute_output_bleu(torch.ones_like(candidate_logits), candidate, reference))
    return sum(weight * score for weight, score in zip(weights, scores, strict=True)) / sum(weights)


def _list_ngrams(tokens, order):
    return [tuple(tokens[start : start + order]) for start in range(len(tokens) - order + 1)]


def _compute_geometric_mean(precisions):
    return math.prod(PRECISION_FLOOR + (1 - PRECISION_FLOOR) * precision for precision in precisions) ** (
        1 / len(precisions)
    )
