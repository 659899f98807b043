"""The train command keeps the best checkpoint of both stages, and reports training that brought no improvement."""

import pytest

from tests.helpers.runs import load_saved_weights, make_run_flags, read_trainer_state, run_train, write_corpus
from tests.helpers.training import assert_identical

# The second stage's rate is high enough to make the validation loss worse.
HARMFUL_SECOND_STAGE = {"metric_for_best_model": "loss", "mlo_learning_rate": 3, "test_file": None}
STAGE_NOTE, STARTING_MODEL_NOTE = "of step 6, precedes the second (MLO) stage", "The starting model was better"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="module")
def trained_model(corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    assert run_train(*make_run_flags(corpus, directory, **HARMFUL_SECOND_STAGE)) == 0
    return directory


def test_best_checkpoint_may_precede_second_stage(corpus, trained_model, capsys):
    assert read_trainer_state(trained_model)["best_global_step"] == 6
    assert_identical(load_saved_weights(trained_model), load_saved_weights(trained_model / "checkpoint-6"))
    card = (trained_model / "README.md").read_text()
    assert STAGE_NOTE in card.replace("\\", "")
    assert "word-level scheduled sampling" not in card
    assert "mlo_learning_rate" not in card
    assert run_train(*make_run_flags(corpus, trained_model, **HARMFUL_SECOND_STAGE)) == 0
    assert STAGE_NOTE in capsys.readouterr().out


@pytest.mark.parametrize("study_format", [2, 3])
def test_run_of_a_study_selects_in_second_stage(study_format, corpus, tmp_path, capsys):
    assert run_train(*make_run_flags(corpus, tmp_path, **HARMFUL_SECOND_STAGE, study_format=study_format)) == 0
    assert read_trainer_state(tmp_path)["best_global_step"] == 12
    assert "precedes" not in capsys.readouterr().out
    assert "word-level scheduled sampling" in (tmp_path / "README.md").read_text()


def make_continuation_flags(corpus, model, output_directory, **overrides):
    settings = {"model_name_or_path": model, "architecture": None, "config_overrides": None, "test_file": None}
    settings |= {"metric_for_best_model": "loss", "mle_pretrain_epochs": 0, "num_train_epochs": 1}
    settings |= {"word_loss_weight": 0, "sentence_loss_weight": 0, "scheduled_sampling": "none"}
    return make_run_flags(corpus, output_directory, **settings | overrides)


def test_summary_and_card_report_better_starting_model_after_resume(corpus, trained_model, tmp_path, capsys):
    for epoch_count in (1, 2):
        flags = make_continuation_flags(corpus, trained_model, tmp_path, learning_rate=3, num_train_epochs=epoch_count)
        assert run_train(*flags) == 0
        assert STARTING_MODEL_NOTE in capsys.readouterr().out
        assert STARTING_MODEL_NOTE in (tmp_path / "README.md").read_text()
    expected = next(
        entry["eval_loss"] for entry in read_trainer_state(trained_model)["log_history"] if "eval_loss" in entry
    )
    assert read_trainer_state(tmp_path)["log_history"][0]["starting_score"] == pytest.approx(expected)


def test_validating_starting_model_changes_no_weight(corpus, trained_model, tmp_path, capsys):
    for score_before in ("true", "false"):
        overrides = {"learning_rate": 0.003, "score_before": score_before}
        assert run_train(*make_continuation_flags(corpus, trained_model, tmp_path / score_before, **overrides)) == 0
    output = capsys.readouterr()
    assert output.err.count("Validation, before training") == 1
    assert STARTING_MODEL_NOTE not in output.out
    assert_identical(load_saved_weights(tmp_path / "true"), load_saved_weights(tmp_path / "false"))
