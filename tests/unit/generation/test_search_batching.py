import pytest

from hf_mlo.generation.batching import SentenceHypotheses, search_in_batches, sort_longest_first
from hf_mlo.generation.length_limit import resolve_max_length


def test_sort_longest_first_is_stable():
    assert sort_longest_first([2, 5, 2, 5]) == [1, 3, 0, 2]


def test_search_in_batches_shrinks_batches_of_long_sources_and_restores_order():
    sources, batch_lengths = [[1] * length for length in (3, 100, 1, 500, 2, 90, 4)], []

    def copy_sources(batches):
        for batch in batches:
            batch_lengths.append([len(source) for source in batch])
            yield from (SentenceHypotheses([source], [0.0]) for source in batch)

    results = search_in_batches(sources, copy_sources, batch_size=4)
    assert [result.tokens[0] for result in results] == sources
    assert batch_lengths == [[500], [100, 90], [4, 3, 2, 1]]


@pytest.mark.parametrize(
    ("max_length", "max_new_tokens", "max_positions", "expected"),
    [(None, None, None, 256), (20, None, None, 20), (20, 30, None, 31), (20, 30, 16, 16), (10**9, None, None, 32_768)],
)
def test_resolve_max_length_applies_precedence_and_limits(max_length, max_new_tokens, max_positions, expected):
    assert resolve_max_length(max_length, max_new_tokens, max_positions) == expected
