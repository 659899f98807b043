import re

import pytest

from hf_mlo import Translator
from hf_mlo.pipeline.evaluation import scoring
from tests.helpers.runs import make_run_flags, read_json, read_lines, read_results, run_train, write_corpus


def read_saved_length_penalty(directory):
    return read_json(directory / "generation_config.json").get("length_penalty")


def test_best_validation_penalty_is_saved_and_used_for_scoring(tmp_path, capsys):
    corpus, directory = write_corpus(tmp_path / "data"), tmp_path / "run"
    settings = {"num_beams": 8, "metric_for_best_model": "chrf", "val_max_target_length": 30, "num_train_epochs": 4}
    arguments = make_run_flags(corpus, directory, choose_length_penalty=True, mle_pretrain_epochs=3, **settings)
    assert run_train(*arguments) == 0
    logged_scores = re.search(r"by validation chrf \((.*)\)", capsys.readouterr().err)[1]
    scores = dict(map(float, entry.split(": ")) for entry in logged_scores.split(", "))
    assert scores[read_saved_length_penalty(directory)] == max(scores.values()) > min(scores.values())
    assert read_results(directory)["eval_chrf"] == pytest.approx(max(scores.values()), abs=0.005)
    translations = Translator.from_pretrained(directory)(read_lines(corpus / "test.de"))
    assert read_lines(directory / "generated_predictions.txt") == translations

    first_chrf = read_results(directory)["predict_chrf"]
    assert run_train(*arguments) == 0
    assert read_results(directory)["predict_chrf"] == first_chrf
    assert "length_penalty" not in capsys.readouterr().err


def test_baseline_uses_chosen_penalty(tmp_path, monkeypatch, capsys):
    corpus, base_directory, directory = write_corpus(tmp_path / "data"), tmp_path / "start", tmp_path / "run"
    settings = {"num_beams": 8, "val_max_target_length": 30, "num_train_epochs": 4, "mle_pretrain_epochs": 3}
    settings["load_best_model_at_end"] = False  # Only the last weights emit the end token, so that the penalty matters.
    assert run_train(*make_run_flags(corpus, base_directory, **settings)) == 0
    assert run_train(*make_run_flags(corpus, base_directory, **settings, choose_length_penalty=True)) == 0
    assert "finished without it" in capsys.readouterr().err
    monkeypatch.setattr(scoring, "_LENGTH_PENALTIES", (5.0,))
    settings |= {"architecture": None, "config_overrides": None, "model_name_or_path": base_directory}
    assert run_train(*make_run_flags(corpus, directory, **settings, choose_length_penalty=True)) == 0
    translator, sources = Translator.from_pretrained(base_directory), read_lines(corpus / "test.de")
    baseline_predictions = read_lines(directory / "before_predictions.txt")
    assert baseline_predictions == translator(sources, length_penalty=5.0) != translator(sources)


@pytest.mark.parametrize(("overrides", "expected_penalty"), [({"length_penalty": 0.9}, 0.9), ({"num_beams": 1}, None)])
def test_explicit_penalty_or_greedy_search_disables_the_choice(overrides, expected_penalty, tmp_path, capsys):
    settings = {"choose_length_penalty": True, "num_beams": 2} | overrides
    assert run_train(*make_run_flags(write_corpus(tmp_path / "data"), tmp_path / "run", **settings)) == 0
    assert read_saved_length_penalty(tmp_path / "run") == expected_penalty
    assert "--choose_length_penalty has no effect" in capsys.readouterr().err
