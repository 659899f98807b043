"""Training word2vec vectors: CBOW with negative sampling (Mikolov et al., 2013), at gensim's default settings."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag

EPOCH_COUNT = 5
MAX_WINDOW_RADIUS = 5
NEGATIVE_SAMPLE_COUNT = 5
NOISE_EXPONENT = 0.75
SUBSAMPLING_THRESHOLD = 1e-3
INITIAL_LEARNING_RATE = 0.025
FINAL_LEARNING_RATE = 0.0001

_SENTENCES_PER_CHUNK = 1000
_MAX_BATCH_SIZE = 512
# The updates of a batch are summed, so a token that occurs too often in one batch would overshoot and diverge.
_MAX_TOKEN_OCCURRENCES_PER_BATCH = 4


class _Batch(NamedTuple):
    """CBOW examples: each predicts a center token from the tokens around it.

    Attributes:
        context_ids: `(context_token_count,)`, the contexts of all examples, concatenated.
        context_lengths: `(batch,)`, the number of `context_ids` of each example.
        candidate_ids: `(batch, 1 + NEGATIVE_SAMPLE_COUNT)`, the center token and then the negative samples.
    """

    context_ids: Tensor
    context_lengths: Tensor
    candidate_ids: Tensor


class _BatchSampler:
    """Draws CBOW examples from sentences, given the corpus frequency of each token id."""

    def __init__(self, token_counts: Tensor, generator: torch.Generator) -> None:
        self.generator = generator
        threshold_ratios = SUBSAMPLING_THRESHOLD * token_counts.sum() / token_counts.clamp(min=1)
        self.keep_probabilities = (threshold_ratios.sqrt() + threshold_ratios).clamp(max=1)
        self.noise_weights = token_counts**NOISE_EXPONENT
        subsampled_counts = token_counts * self.keep_probabilities
        max_frequency = float(subsampled_counts.max() / subsampled_counts.sum())
        self.batch_size = min(_MAX_BATCH_SIZE, int(_MAX_TOKEN_OCCURRENCES_PER_BATCH / max_frequency))

    def sample_batches(self, sentences: Sequence[Sequence[int]]) -> list[_Batch]:
        """Subsample frequent tokens, then make an example of each remaining token that has a context."""
        token_ids = torch.from_numpy(np.fromiter(chain.from_iterable(sentences), np.int64))
        sentence_indices = torch.repeat_interleave(torch.tensor([len(sentence) for sentence in sentences]))
        is_retained = torch.rand(len(token_ids), generator=self.generator) < self.keep_probabilities[token_ids]
        token_ids, sentence_indices = token_ids[is_retained], sentence_indices[is_retained]
        window_indices, context_mask = self._sample_windows(sentence_indices)
        has_context = context_mask.any(dim=1)
        if not has_context.any():
            return []
        center_ids = token_ids[has_context]
        negative_ids = torch.multinomial(
            self.noise_weights, len(center_ids) * NEGATIVE_SAMPLE_COUNT, replacement=True, generator=self.generator
        )
        candidate_ids = torch.column_stack([center_ids, negative_ids.view(-1, NEGATIVE_SAMPLE_COUNT)])
        context_lengths = context_mask[has_context].sum(dim=1).split(self.batch_size)
        context_ids = token_ids[window_indices[context_mask]].split([int(lengths.sum()) for lengths in context_lengths])
        return list(map(_Batch, context_ids, context_lengths, candidate_ids.split(self.batch_size)))

    def _sample_windows(self, sentence_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the indices around each token, and a mask that is True within its sentence and a random radius.

        Both have the shape `(token_count, 2 * MAX_WINDOW_RADIUS + 1)`. The mask is False at the token itself.
        """
        token_count = len(sentence_indices)
        offsets = torch.arange(-MAX_WINDOW_RADIUS, MAX_WINDOW_RADIUS + 1)
        radii = torch.randint(1, MAX_WINDOW_RADIUS + 1, (token_count, 1), generator=self.generator)
        indices = torch.arange(token_count).unsqueeze(1) + offsets
        clamped_indices = indices.clamp(0, token_count - 1)
        is_in_sentence = (indices == clamped_indices) & (sentence_indices[clamped_indices] == sentence_indices[:, None])
        return clamped_indices, is_in_sentence & (offsets != 0) & (offsets.abs() <= radii)


def train_word2vec(sentences: Iterable[Sequence[int]], size: int, seed: int) -> dict[int, np.ndarray]:
    """Return a float32 vector of length `size` for each token id that occurs in `sentences`.

    `sentences` is streamed: once to count tokens, and once for each epoch. The result depends only on the arguments,
    and torch's global random state is not used.
    """
    if isinstance(sentences, Iterator):
        raise TypeError("`sentences` is read several times, so it cannot be an iterator or a generator.")
    counts_by_id = Counter(chain.from_iterable(sentences))
    if not counts_by_id:
        return {}
    vocab_size = max(counts_by_id) + 1
    token_counts = torch.tensor([counts_by_id[token_id] for token_id in range(vocab_size)], dtype=torch.float64)
    generator = torch.Generator().manual_seed(seed)
    sampler = _BatchSampler(token_counts, generator)
    input_vectors = torch.empty(vocab_size, size, dtype=torch.float32).uniform_(
        -1 / size, 1 / size, generator=generator
    )
    output_vectors = torch.zeros_like(input_vectors)

    total_token_count, processed_token_count = EPOCH_COUNT * counts_by_id.total(), 0
    for _ in range(EPOCH_COUNT):
        for chunk in batched(sentences, _SENTENCES_PER_CHUNK):
            chunk_token_count = sum(map(len, chunk))
            batches = sampler.sample_batches(chunk)
            for batch_index, batch in enumerate(batches):
                progress = (processed_token_count + chunk_token_count * batch_index / len(batches)) / total_token_count
                learning_rate = INITIAL_LEARNING_RATE + (FINAL_LEARNING_RATE - INITIAL_LEARNING_RATE) * progress
                _update_vectors(input_vectors, output_vectors, batch, learning_rate)
            processed_token_count += chunk_token_count
    vectors = input_vectors.numpy()
    return {token_id: vectors[token_id] for token_id in sorted(counts_by_id)}


def _update_vectors(input_vectors: Tensor, output_vectors: Tensor, batch: _Batch, learning_rate: float) -> None:
    """Take one SGD step, in place, on the logistic loss of the center tokens and the negative samples."""
    context_ids, context_lengths, candidate_ids = batch
    context_offsets = context_lengths.cumsum(0) - context_lengths
    context_means = embedding_bag(context_ids, input_vectors, context_offsets, mode="mean")  # (batch, embed)
    logits = (context_means.unsqueeze(1) @ embedding(candidate_ids, output_vectors).mT).squeeze(1)

    errors = -logits.sigmoid()  # Label minus probability: (batch, 1 + NEGATIVE_SAMPLE_COUNT)
    errors[:, 0] += 1
    errors[:, 1:].masked_fill_(candidate_ids[:, 1:] == candidate_ids[:, :1], 0)  # The center token is no negative.
    errors *= learning_rate

    context_updates = embedding_bag(candidate_ids, output_vectors, mode="sum", per_sample_weights=errors)
    candidate_updates = errors.unsqueeze(2) * context_means.unsqueeze(1)
    output_vectors.index_add_(0, candidate_ids.flatten(), candidate_updates.flatten(0, 1))
    # As in word2vec and gensim, each context token gets the whole update, not divided by the context length.
    example_indices = torch.repeat_interleave(context_lengths)
    input_vectors.index_add_(0, context_ids, context_updates.index_select(0, example_indices))
