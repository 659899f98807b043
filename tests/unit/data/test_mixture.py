"""Weights determine how often each pair occurs, while the batch count and the token budget stay constant."""

from collections import Counter

import numpy as np
import pytest
from datasets import Dataset
from torch.utils.data import DataLoader

from hf_mlo.data.batching import LengthBatchSampler
from hf_mlo.data.mixture import Mixture


def make_mixture(sizes, weights):
    """Return a mixture in which every token of a pair is that pair's row index."""
    lengths = np.random.default_rng(0).integers(1, 30, (sum(sizes), 2)).tolist()
    rows = [{"input_ids": [row] * source, "labels": [row] * target} for row, (source, target) in enumerate(lengths)]
    return Mixture(Dataset.from_list(rows), sizes, weights, seed=0)


def collect_epoch_rows(pairs, epoch):
    pairs.epoch.fill_(epoch)
    return [pair["labels"][0] for pair in pairs]


def test_mixture_frequency_matches_weights():
    weights = [0.25, 0, 2.5, 1]
    pairs = make_mixture([8] * 4, weights)
    epochs = [collect_epoch_rows(pairs, epoch) for epoch in range(4)]
    for rows in epochs:
        assert Counter(row // 8 for row in rows) == {0: 2, 2: 20, 3: 8}
    counts = Counter(row for rows in epochs for row in rows)
    assert [counts[row] for row in range(32)] == [4 * weight for weight in weights for _ in range(8)]


@pytest.mark.parametrize(("weight", "slot_count"), [(0.3, 7), (1e-9, 1)])
def test_mixture_fractional_weight_covers_all_pairs(weight, slot_count):
    pairs = make_mixture([23], [weight])
    assert len(pairs) == slot_count
    assert {row for epoch in range(-(-23 // slot_count)) for row in collect_epoch_rows(pairs, epoch)} == set(range(23))


def test_mixture_batches_stay_within_token_budget():
    pairs = make_mixture([60, 40], [0.2, 1.5])
    sampler = LengthBatchSampler(*pairs.lengths, max_sentences=1, max_tokens=90, seed=0)
    for sampler.epoch in range(5):
        pairs.epoch.fill_(sampler.epoch)
        for batch in map(pairs.__getitems__, sampler):
            assert len(batch) * max(len(side) for pair in batch for side in pair.values()) <= 90


def test_mixture_epoch_reaches_persistent_worker():
    pairs = make_mixture([8], [0.5])
    loader = DataLoader(pairs, batch_size=4, collate_fn=list, num_workers=1, persistent_workers=True)
    for epoch in range(2):
        expected = collect_epoch_rows(pairs, epoch)
        assert [pair["labels"][0] for batch in loader for pair in batch] == expected
