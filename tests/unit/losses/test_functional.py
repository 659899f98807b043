"""Each loss formula, compared with its reference implementation in value and gradient."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from hf_mlo.losses.functional.concept import Equalizer
from hf_mlo.losses.functional.cross_entropy import compute_cross_entropy
from hf_mlo.losses.functional.risk import compute_candidates_bleu
from hf_mlo.losses.functional.sentence import compute_expected_bleu, compute_output_bleu, compute_paper_bleu
from hf_mlo.losses.functional.word import compute_word_loss
from hf_mlo.model_wrappers.logits.embedding_similarity import EmbeddingSimilarity
from tests.helpers import reference_losses
from tests.helpers.logits import VOCAB_SIZE, compute_statistics, make_random_logits, pad_rows

TOKENS = st.integers(0, VOCAB_SIZE - 1)
SENTENCES = st.lists(st.lists(TOKENS, max_size=8), min_size=1, max_size=4).filter(any)
SEEDS = st.integers(0, 1000)
CHUNK_SIZES = st.sampled_from([3, 1000])
TEMPERATURES = st.sampled_from([0.5, 1.0])


def assert_matches_reference(actual, compute_reference, targets, *inputs):
    """Compare `actual`, and its gradient for `inputs`, with `compute_reference(row, target)` for each target."""
    expected = torch.stack(
        [compute_reference(row, target) if target else torch.zeros(()) for row, target in enumerate(targets)]
    )
    assert_close(actual, expected, atol=1e-5, rtol=1e-4)
    row_weights = torch.arange(1.0, len(targets) + 1)
    gradients = [torch.autograd.grad(values @ row_weights, inputs) for values in (actual, expected)]
    assert_close(*gradients, atol=1e-5, rtol=1e-3)


@given(SENTENCES, SEEDS, CHUNK_SIZES, st.sampled_from([0.0, 0.1]))
def test_cross_entropy_matches_reference_despite_noise_and_temperature(targets, seed, chunk_size, smoothing):
    labels = pad_rows(targets)
    logits = make_random_logits(labels, seed)
    statistics = compute_statistics(logits, labels, chunk_size, temperature=0.5, noise=True, label_probs=True)
    assert_matches_reference(
        compute_cross_entropy(statistics.log_prob, statistics.mean_log_prob, smoothing),
        lambda row, target: reference_losses.compute_cross_entropy(logits[row], target, smoothing),
        targets,
        logits,
    )
    assert torch.equal(statistics.correct, logits.argmax(-1) == labels)


@given(SENTENCES, SEEDS, CHUNK_SIZES, TEMPERATURES)
def test_word_loss_matches_reference(targets, seed, chunk_size, temperature):
    labels = pad_rows(targets)
    logits, embeddings = make_random_logits(labels, seed), torch.randn(VOCAB_SIZE, 5, requires_grad=True)
    q, similarity = (logits / temperature).softmax(-1), EmbeddingSimilarity(embeddings)
    statistics = compute_statistics(logits, labels, chunk_size, temperature=temperature, similarity=similarity)
    actual = compute_word_loss(statistics.similarity)
    assert torch.autograd.grad(actual.sum(), embeddings, allow_unused=True, retain_graph=True) == (None,)
    assert_matches_reference(
        actual, lambda row, target: reference_losses.compute_word_loss(q[row], target, embeddings), targets, logits
    )


@given(SENTENCES, SEEDS, CHUNK_SIZES, TEMPERATURES)
def test_expected_bleu_matches_reference(targets, seed, chunk_size, temperature):
    labels = pad_rows(targets)
    logits = make_random_logits(labels, seed)
    q = (logits / temperature).softmax(-1)
    statistics = compute_statistics(logits, labels, chunk_size, temperature=temperature, reference_probs=True)
    assert_matches_reference(
        compute_expected_bleu(statistics.reference_probs, labels),
        lambda row, target: reference_losses.compute_expected_bleu(q[row], target),
        targets,
        logits,
    )


@given(SENTENCES, SEEDS, CHUNK_SIZES, TEMPERATURES)
def test_paper_bleu_matches_reference(targets, seed, chunk_size, temperature):
    labels = pad_rows(targets)
    logits = make_random_logits(labels, seed)
    q = (logits / temperature).softmax(-1)
    statistics = compute_statistics(logits, labels, chunk_size, temperature=temperature, best_probs=True)
    assert_matches_reference(
        compute_paper_bleu(statistics.best_tokens, statistics.best_probs, labels),
        lambda row, target: reference_losses.compute_paper_bleu(q[row, : len(target)], target),
        targets,
        logits,
    )


@given(SENTENCES, SEEDS, st.data())
def test_output_bleu_matches_reference(targets, seed, data):
    outputs = [data.draw(st.lists(TOKENS, min_size=1, max_size=9)) for _ in targets]
    output_ids = pad_rows(outputs)
    logits = make_random_logits(output_ids, seed)
    q, probs = logits.softmax(-1), compute_statistics(logits, output_ids, label_probs=True).label_probs
    assert_matches_reference(
        compute_output_bleu(output_ids, probs, pad_rows(targets)),
        lambda row, target: reference_losses.compute_output_bleu(q[row], outputs[row], target),
        targets,
        logits,
    )


@given(SENTENCES, SEEDS, TEMPERATURES, st.data())
def test_candidates_bleu_matches_reference(targets, seed, temperature, data):
    # A candidate is empty if the search found fewer hypotheses than beams.
    candidates = [data.draw(st.lists(TOKENS, min_size=size, max_size=9)) for _ in targets for size in (1, 0, 0)]
    candidate_ids = pad_rows(candidates)
    logits = make_random_logits(candidate_ids, seed)
    log_probs = compute_statistics(logits, candidate_ids).log_prob

    def compute_reference(row, target):
        indices = [index for index in range(3 * row, 3 * row + 3) if candidates[index]]
        row_candidates = [candidates[index] for index in indices]
        return reference_losses.compute_candidates_bleu(row_candidates, logits[indices], target, temperature)

    actual = compute_candidates_bleu(candidate_ids, log_probs, pad_rows(targets), temperature)
    assert_matches_reference(actual, compute_reference, targets, logits)


@given(SENTENCES, SEEDS)
def test_concept_distance_matches_reference(targets, seed):
    torch.manual_seed(seed)
    equalizer, embeddings = Equalizer(6, 5), torch.randn(VOCAB_SIZE, 5, requires_grad=True)
    states = torch.randn(len(targets), 7, 6, requires_grad=True)
    mask = torch.arange(7) < torch.randint(1, 8, (len(targets), 1))

    def compute_reference(row, target):
        return reference_losses.compute_concept_loss(states[row][mask[row]], target, embeddings, equalizer)

    actual = equalizer.compute_distance(states, mask, embeddings, pad_rows(targets))
    assert_matches_reference(actual, compute_reference, targets, states, embeddings, *equalizer.parameters())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("targets", [[[2]], [[1, 2, 3, 1, 2], []], [[], []]])
def test_losses_and_gradients_are_finite_in_edge_cases(targets, dtype):
    labels = torch.nn.functional.pad(pad_rows(targets), (0, 1), value=-100)
    logits = torch.zeros(*labels.shape, VOCAB_SIZE, dtype=dtype).index_fill(2, torch.tensor(0), 6e4).requires_grad_()
    similarity = EmbeddingSimilarity(torch.zeros(VOCAB_SIZE, 3, dtype=dtype))
    statistics = compute_statistics(
        logits, labels, temperature=0.5, similarity=similarity, reference_probs=True, best_probs=True
    )
    losses = [
        compute_cross_entropy(statistics.log_prob, statistics.mean_log_prob, 0.1),
        compute_word_loss(statistics.similarity),
        compute_expected_bleu(statistics.reference_probs, labels),
        compute_paper_bleu(statistics.best_tokens, statistics.best_probs, labels),
        compute_output_bleu(statistics.best_tokens, statistics.best_probs, labels),
    ]
    assert all(loss.dtype == torch.float32 and loss.isfinite().all() for loss in losses)
    assert torch.autograd.grad(sum(losses).sum(), logits)[0].isfinite().all()


def test_concept_distance_has_finite_gradient_at_zero():
    equalizer, embeddings = Equalizer(2, 2), torch.tensor([[0.5, -1.0]], requires_grad=True)
    equalizer.load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
    states, mask, labels = embeddings.detach()[None], torch.tensor([[True]]), torch.tensor([[0]])
    distance = equalizer.compute_distance(states, mask, embeddings, labels)
    assert distance.item() == 0
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(distance, [embeddings, equalizer.weight]))


def test_output_bleu_decreases_with_probabilities():
    labels = pad_rows([[0, 1, 2, 3, 0]])
    scores = [compute_output_bleu(labels, torch.full((1, 5), prob), labels).item() for prob in (1, 0.5, 1e-4)]
    assert scores[0] == pytest.approx(1)
    assert scores[0] > scores[1] > scores[2] == pytest.approx(0.01, abs=1e-3)
