import numpy as np
import torch
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

from hf_mlo.data.batching import LengthBatchSampler, PairCollator, compute_pair_lengths
from tests.helpers.models import PAD_ID, collate_pairs, make_random_pairs

pair_lengths = st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=1, max_size=60)


@given(pair_lengths, st.none() | st.integers(1, 60))
def test_sampler_yields_each_pair_once_within_limit(pairs, max_tokens):
    source, target = np.array(pairs).T
    sampler = LengthBatchSampler(source, target, max_sentences=4, max_tokens=max_tokens, seed=0)
    for sampler.epoch in range(2):
        batches = list(sampler)
        assert len(batches) == len(sampler)
        assert sorted(index for batch in batches for index in batch) == list(range(len(pairs)))
        for batch in batches:
            padded_size = len(batch) * max(source[batch].max(), target[batch].max())
            assert len(batch) <= 4 if max_tokens is None else len(batch) == 1 or padded_size <= max_tokens


def test_sampler_fills_batches_and_depends_only_on_seed_and_epoch():
    source, target = np.random.default_rng(0).integers(5, 10, (2, 2000))

    def sample_batches(seed, epoch):
        sampler = LengthBatchSampler(source, target, max_sentences=1, max_tokens=200, seed=seed)
        sampler.epoch = epoch
        return list(sampler)

    assert sample_batches(1, 1) == sample_batches(1, 1) != sample_batches(2, 1)
    assert not {frozenset(batch) for batch in sample_batches(1, 0)} & {
        frozenset(batch) for batch in sample_batches(1, 1)
    }
    assert len(sample_batches(1, 0)) <= 1.05 * np.maximum(source, target).sum() / 200


def test_compute_pair_lengths_follows_row_selection():
    pairs = make_random_pairs(9)
    expected = [[len(pair[name]) for pair in pairs[::-2]] for name in ("input_ids", "labels")]
    for dataset in (pairs[::-2], Dataset.from_list(pairs).select(range(8, -1, -2))):
        assert [side.tolist() for side in compute_pair_lengths(dataset)] == expected


def test_collator_pads_on_right():
    pairs = make_random_pairs(5)
    torch.testing.assert_close(PairCollator(PAD_ID)(pairs), collate_pairs(pairs))
    assert [tensor.size(1) for tensor in PairCollator(PAD_ID, (20, 30))(pairs).values()] == [20, 20, 30]
    assert list(PairCollator(PAD_ID)([{"input_ids": [5, 2]}])) == ["input_ids", "attention_mask"]
