import pytest
import torch

from hf_mlo.generation.candidates import generate_candidates
from hf_mlo.model_wrappers.factory import wrap_model
from tests.helpers.models import END_ID, make_random_batch, make_tiny_model


@pytest.mark.parametrize("num_beams", [1, 3])
def test_candidates_start_with_reference_tag_and_respect_length_limit(num_beams):
    wrapper, batch = wrap_model(make_tiny_model("m2m_100")), make_random_batch(6)
    tags = torch.tensor([[20], [21]]).repeat(3, 1)
    labels = batch["labels"] = torch.cat([tags, batch["labels"]], dim=1)
    is_marker = torch.isin(labels, torch.tensor([END_ID, 20, 21]))
    candidates = generate_candidates(wrapper, wrapper.add_decoder_inputs(batch), is_marker, num_beams)
    assert candidates[:, 0].tolist() == ([20] * num_beams + [21] * num_beams) * 3
    assert ((labels >= 0).sum(1) * 1.5 + 4 >= (candidates >= 0).sum(1).view(6, num_beams).T).all()
