import pytest
from torch.testing import assert_close

from tests.helpers.models import make_random_pairs, make_tiny_model
from tests.helpers.training import CONSTANT_SGD, NO_TERMS, copy_weights, make_trainer


@pytest.mark.parametrize("length", [4, 12])
def test_sentence_loss_per_token_multiplies_term_by_target_length(length, tmp_path):
    pairs = [pair | {"labels": [*range(3, 2 + length), 2]} for pair in make_random_pairs(4)]

    def train_weights(**settings):
        trainer = make_trainer(tmp_path, make_tiny_model(), pairs, **NO_TERMS | CONSTANT_SGD | settings, max_steps=1)
        trainer.train()
        return copy_weights(trainer)

    per_token_weights = train_weights(sentence_loss_weight=50, sentence_loss_per_token=True)
    assert_close(per_token_weights, train_weights(sentence_loss_weight=50 * length), atol=1e-7, rtol=1e-6)
    with pytest.raises(AssertionError):
        assert_close(per_token_weights, train_weights(sentence_loss_weight=50), atol=1e-7, rtol=1e-6)
