import pytest

from hf_mlo.pipeline.run_state import record_keys
from hf_mlo.pipeline.run_state.differences import Difference, find_differences, format_differences


def test_find_differences_treats_missing_key_as_none():
    differences = find_differences({"seed": 1, "optim": "sgd", "data_seed": None}, {"seed": 2, "fp16": True})
    assert differences == [Difference("seed", 1, 2), Difference("optim", "sgd", None), Difference("fp16", None, True)]
    assert format_differences(differences[:2]) == "seed was 1 and is now 2; optim was sgd and is now None"


# The keys are literals, because saved runs contain them.
@pytest.mark.parametrize(
    ("stored_key", "expected"),
    [
        ("the training data (train_file)", "the training data (--train_file) differs"),
        ("the validation data (validation_file)", "the validation data (--validation_file) differs"),
        ("the starting model (model_name_or_path)", "the starting model (--model_name_or_path) differs"),
        ("the model (architecture)", "the architecture was a and is now b"),
        ("the model's dropout (config_overrides)", "in --config_overrides, dropout was a and is now b"),
        ("the code of terms.py:Margin", "the code of terms.py:Margin differs"),
        ("the weight or an option of terms.py:Margin", "the weight or an option of terms.py:Margin differs"),
        ("the code of the metric exact_match", "the code of the metric exact_match differs"),
    ],
)
def test_stored_key_has_a_message(stored_key, expected):
    assert str(Difference(stored_key, "a", "b")) == expected


def test_tokenizer_key_is_the_stored_string():
    assert record_keys.TOKENIZER == "the tokenizer (vocab_size, source_prefix, languages or preprocessing)"
