"""What the pipeline guarantees to the code that calls it."""

import copy

import pytest

from hf_mlo import MLOTrainer
from hf_mlo.config.flags import parse_flags
from hf_mlo.config.settings import resolve_settings
from hf_mlo.pipeline.preparation import prepare_training
from hf_mlo.pipeline.run import run_pipeline, train_model
from tests.helpers.runs import make_run_flags, read_json, run_train, write_corpus


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


def resolve_run(corpus, output_directory, **overrides):
    return resolve_settings({}, parse_flags(make_run_flags(corpus, output_directory, **overrides)))


def test_training_changes_neither_settings_nor_generation_config(corpus, tmp_path):
    settings = resolve_run(corpus, tmp_path, max_steps=2, num_beams=2, choose_length_penalty=True)
    original_arguments = settings.training.to_dict()
    run = prepare_training(settings)
    original_config, original_searches = copy.deepcopy((run.model.generation_config, run.searches))
    train_model(run)
    assert settings.training.to_dict() == run.settings.training.to_dict() == original_arguments
    assert (run.model.generation_config, run.searches) == (original_config, original_searches)
    saved_config = read_json(tmp_path / "generation_config.json")
    assert (saved_config["num_beams"], saved_config["max_length"]) == (2, 12)
    assert "length_penalty" in saved_config


def test_runtime_error_in_trainer_constructor_is_not_reported_as_user_error(corpus, tmp_path, monkeypatch):
    def raise_runtime_error(*args, **kwargs):
        raise RuntimeError("a bug")

    monkeypatch.setattr(MLOTrainer, "__init__", raise_runtime_error)
    with pytest.raises(RuntimeError, match="a bug"):
        run_pipeline(resolve_run(corpus, tmp_path))


def test_missing_logging_integration_is_reported_as_user_error(corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("transformers.integrations.integration_utils.is_wandb_available", lambda: False)
    assert run_train(*make_run_flags(corpus, tmp_path / "run", report_to="wandb")) == 2
    assert "`report_to` cannot be used" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
