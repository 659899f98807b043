import math

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from tests.helpers.models import START_ID, count_weights, make_full_size_model, make_tiny_model, perturb_weights

EMBEDDING_SIZE, HIDDEN_SIZE, HEAD_COUNT = 8, 12, 3


def compute_gate(cell, index, from_input, state):
    from_state = cell.state_gates.weight.split(HIDDEN_SIZE)[index] @ state
    scale, offset = cell.gates.weight[index], cell.gates.bias[index]
    return F.layer_norm(from_input + from_state, [HIDDEN_SIZE], scale, offset, eps=1e-6).sigmoid()


def run_transition(layers, inputs, state):
    cell = layers.first
    *to_gates, to_candidate, shortcut = (matrix @ inputs for matrix in cell.inputs.weight.split(HIDDEN_SIZE))
    reset, update, linear = (compute_gate(cell, index, part, state) for index, part in enumerate(to_gates))
    candidate = (to_candidate + reset * cell.state_candidate(state)).tanh() + linear * shortcut
    state = (1 - update) * state + update * candidate
    for cell in layers.rest:
        reset, update = compute_gate(cell, 0, 0, state), compute_gate(cell, 1, 0, state)
        state = (1 - update) * state + update * (reset * cell.state_candidate(state)).tanh()
    return state


def embed_tokens(stack, ids):
    angles = torch.arange(len(ids))[:, None] / 10_000 ** torch.linspace(0, 1, EMBEDDING_SIZE // 2)
    position_encodings = torch.cat([angles.sin(), angles.cos()], dim=1)
    return stack.embed_tokens(ids) + stack.embed_positions.bias + position_encodings / math.sqrt(EMBEDDING_SIZE)


def run_direction(layers, embeddings):
    states = [torch.zeros(HIDDEN_SIZE)]
    for embedding in embeddings:
        states.append(run_transition(layers, embedding, states[-1]))
    return torch.stack(states[1:])


def attend(attention, query, annotations):
    parts = attention.query(query), attention.key(annotations), annotations
    heads = zip(*(part.chunk(HEAD_COUNT, dim=-1) for part in parts), strict=True)
    sums = [(attention.score((query + keys).tanh()).softmax(0) * values).sum(0) for query, keys, values in heads]
    return attention.output(torch.cat(sums))


def test_logits_match_paper_equations():
    model = perturb_weights(make_tiny_model("dtmt", transition_depth=2))
    source, target, decoder = torch.tensor([5, 9, 4, 2]), torch.tensor([START_ID, 8, 3, 11]), model.decoder

    embeddings, (forward, backward) = embed_tokens(model.encoder, source), model.encoder.directions
    annotations = torch.cat(
        [run_direction(forward, embeddings), run_direction(backward, embeddings.flip(0)).flip(0)], dim=1
    )
    state = decoder.initial_state(annotations.mean(0)).tanh()
    expected = []
    for embedding in [torch.zeros(EMBEDDING_SIZE), *embed_tokens(decoder, target[1:])]:
        query = run_transition(decoder.query_transition, embedding, state)
        context = attend(decoder.attention, query, annotations)
        state = run_transition(decoder.state_transition, context, query)
        expected.append(model.lm_head(decoder.readout(torch.cat([embedding, state, context])).tanh()))

    logits = model(source[None], decoder_input_ids=target[None]).logits[0]
    assert_close(logits, torch.stack(expected), atol=1e-4, rtol=1e-4)


def test_parameter_counts_match_authors_code():
    model = make_full_size_model("dtmt")
    input_layers = [
        layer for stack in (model.encoder, model.decoder) for layer in (stack.embed_tokens, stack.embed_positions)
    ]
    assert count_weights(model.decoder.query_transition) == 5_518_848
    assert count_weights(model) - count_weights(model.lm_head, *input_layers) == 24_698_400


@pytest.mark.parametrize("settings", [{"attention_heads": 5}, {"transition_depth": -1}, {"candidate_dropout": 1.0}])
def test_invalid_config_value_is_named_in_error(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        make_tiny_model("dtmt", **settings)
