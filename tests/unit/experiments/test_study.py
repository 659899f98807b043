"""Reading a study file, adding its controls and planning its runs. These tests train no model."""

import pytest
import yaml

from hf_mlo.errors import UsageError
from hf_mlo.experiments.dry_run import DryRunResult
from hf_mlo.experiments.run_flags import get_changed_flags
from hf_mlo.experiments.runs import list_pending_runs, plan_runs
from hf_mlo.experiments.study import read_study
from hf_mlo.metrics.scores import ScoreOptions
from hf_mlo.utils.package_data import get_bundled_directory
from tests.helpers.studies import CONCEPT, CROSS_ENTROPY, TRANSFORMER, run_experiment, write_study

SAMPLING = {"scheduled_sampling": "word"}


def read_comparisons(path):
    return {name: variant.compared_with for name, variant in read_study(path).variants.items()}


def plan_study(path):
    study = read_study(path)
    return plan_runs(
        study, DryRunResult(dict.fromkeys(study.variants, ""), {"": []}, "", [], ScoreOptions("en"), False)
    )


def test_control_differs_only_in_methods(tmp_path):
    variants = read_study(write_study(tmp_path, {"all": CONCEPT | SAMPLING})).variants
    assert get_changed_flags(variants["control"].values, variants["all"].values) == {
        "word_loss_weight": 0,
        "sentence_loss_weight": 0,
        "concept_loss_weight": 0,
        "scheduled_sampling": "none",
    }


def test_control_has_same_model_and_length_as_variant(tmp_path):
    variants = {
        "MLO": {"compare_with": "same time"},
        "greedy": {"sentence_objective": "greedy", "gumbel_temperature": 0.5, "sampling_decay": 3} | SAMPLING,
        "longer MLO": {"num_train_epochs": 3},
        "same time": CROSS_ENTROPY | {"num_train_epochs": 4},
        "Transformer + MLO": TRANSFORMER,
        "Transformer": TRANSFORMER | CROSS_ENTROPY,
    }
    assert read_comparisons(write_study(tmp_path, variants)) == {
        "control": [],
        "MLO": ["control", "same time"],
        "greedy": ["control"],
        "control for longer MLO": [],
        "longer MLO": ["control for longer MLO"],
        "same time": ["control"],
        "Transformer": ["control"],
        "Transformer + MLO": ["Transformer"],
    }


def test_control_can_be_replaced_or_disabled(tmp_path):
    assert read_comparisons(write_study(tmp_path, {"a": {}, "control": CONCEPT})) == {"control": [], "a": ["control"]}
    assert read_comparisons(write_study(tmp_path, {"a": {}, "base": CROSS_ENTROPY})) == {"base": [], "a": ["base"]}
    assert read_comparisons(write_study(tmp_path, {"a": {}}, control=False)) == {"a": []}


def test_control_gets_seeds_of_all_its_variants(tmp_path):
    path = write_study(tmp_path, {"a": {}, "b": CONCEPT | {"seeds": [7]}}, seeds=2)
    assert [variant.seeds for variant in read_study(path).variants.values()] == [[1, 2, 7], [1, 2], [7]]
    assert [variant.seeds for variant in read_study(path, seeds=[5]).variants.values()] == [[5]] * 3


def test_flags_override_settings_but_not_variant(tmp_path):
    path = write_study(tmp_path, {"a": {}, "b": {"learning_rate": 0.5}}, control=False)
    variants = read_study(path, {"learning_rate": "0.2"}).variants
    assert [variant.values["learning_rate"] for variant in variants.values()] == [0.2, 0.5]


def test_variant_can_use_another_recipe(tmp_path):
    path = tmp_path / "quickstart.yaml"
    path.write_text("recipe: quickstart\nvariants:\n  GRU:\n  LSTM: {recipe: quickstart_lstm}\n")
    variants = read_study(path).variants
    assert {name: variant.values["architecture"] for name, variant in variants.items()} == {
        "control": "rnnsearch",
        "GRU": "rnnsearch",
        "control for LSTM": "lstm",
        "LSTM": "lstm",
    }


def test_variant_names_keep_source_text(tmp_path):
    names = ["1.10", "007", "null", "true", "1e3", "2024-01-01", "../..", "中文"]
    path = write_study(tmp_path, None, control=False)
    entries = "".join(f"\n  {name}: {{word_loss_weight: {weight}}}" for weight, name in enumerate(names))
    path.write_text(path.read_text().replace("variants: null", f"variants:{entries}"), encoding="utf-8")
    runs = plan_study(path)
    assert list(runs) == names
    assert [by_seed[1].values["word_loss_weight"] for by_seed in runs.values()] == list(range(len(names)))
    assert {by_seed[1].directory.resolve().parents[1] for by_seed in runs.values()} == {tmp_path / "out" / "runs"}


@pytest.mark.parametrize(
    ("settings", "change", "is_shared"),
    [
        ({}, {"sentence_objective": "paper", "word_loss_weight": 2}, True),
        ({}, {"sentence_objective": "risk", "risk_num_beams": 2}, True),
        ({}, {"scheduled_sampling": "sentence", "sampling_period_steps": 3}, True),
        ({}, {"mlo_learning_rate": 0.5, "num_train_epochs": 9, "early_stopping_patience": 2, "num_beams": 2}, True),
        ({}, {"logging_strategy": "steps", "logging_steps": 2}, True),
        ({}, {"logging_steps": 0.5, "num_train_epochs": 9}, True),
        ({"eval_strategy": "steps", "save_strategy": "steps", "logging_steps": 1}, {"logging_steps": 2}, False),
        ({}, CONCEPT, False),
        ({}, {"label_smoothing_factor": 0.1}, False),
        ({}, {"mle_pretrain_epochs": 0.5}, False),
        ({}, {"mlo_learning_rate": None}, False),
        ({"mlo_learning_rate": None}, {"num_train_epochs": 9}, False),
        (SAMPLING, {"sampling_period_steps": 3}, False),
        (SAMPLING, {"sampling_period_steps": 3, "loss_sensitive_sampling": False}, True),
    ],
)
def test_pretraining_is_shared_unless_flag_affects_it(tmp_path, settings, change, is_shared):
    runs = plan_study(write_study(tmp_path, {"a": {}, "b": change}, settings, control=False))
    assert (runs["a"][1].pretraining is runs["b"][1].pretraining) == is_shared


def test_logging_interval_needs_no_separate_control(tmp_path):
    study = read_study(write_study(tmp_path, {"a": {}, "b": {"logging_strategy": "steps", "logging_steps": 2}}))
    assert {name: variant.compared_with for name, variant in study.variants.items()} == {
        "control": [],
        "a": ["control"],
        "b": ["control"],
    }


def test_pending_runs_are_ordered_by_seed_with_pretraining_first(tmp_path):
    pending_runs = list_pending_runs(
        plan_study(write_study(tmp_path, {"a": {}, "duplicate": {"word_loss_weight": 0.8}}, seeds=2))
    )
    titles = ["pretraining for control and a and duplicate", "control", "a"]
    assert [run.title for run in pending_runs] == [f"{title}, seed {seed}" for seed in (1, 2) for title in titles]


@pytest.mark.parametrize(
    ("last_variant", "top_level_keys", "message"),
    [
        ({"word_los_weight": 1}, {}, "Did you mean word_loss_weight"),
        ({"word_loss_weight": -1}, {}, "variant 'last': `word_loss_weight` must be 0 or more"),
        ({"seed": 4}, {}, "under `seeds`"),
        ({"seeds": [1, 1]}, {}, "distinct integers"),
        ({"recipe": "nowhere"}, {}, "no recipe 'nowhere'"),
        ({"compare_with": "frist"}, {}, "Choose from: 'control', 'first'"),
        ({"compare_with": "first", "seeds": [9]}, {}, "one in common"),
        ({"num_train_epochs": 1}, {}, "would never start"),
        (CROSS_ENTROPY | CONCEPT, {}, "also enables a method"),
        ({"test_file": None}, {}, "translate a test set"),
        ("fast", {}, "name: value"),
        ({}, {"seed": [1]}, "Did you mean `seeds`"),
        ({}, {"format_version": 2}, "Upgrade"),
        ({}, {"format_version": "one"}, "`format_version` must be an integer"),
        # These are detected only when the corpus is read, or the model or its trainer is built.
        ({"train_file": "no/such/corpus"}, {}, "no/such/corpus"),
        ({"config_overrides": {"hiden_size": 8}}, {}, "variant 'last': `config_overrides` has 'hiden_size'"),
        ({"lr_scheduler_type": "cosine_with_min_lr"}, {}, "min_lr"),
        ({"max_steps": 1}, {}, "would never start"),
        ({"max_predict_samples": 2}, {}, "differ in their test sets"),
        ({"score_lowercase": True}, {}, "differ in score_lowercase"),
    ],
)
def test_study_error_is_reported_before_writing(tmp_path, capsys, last_variant, top_level_keys, message):
    path = write_study(tmp_path, {"first": {}, "last": last_variant}, **top_level_keys)
    assert run_experiment(path) == 2
    error = capsys.readouterr().err
    assert message in error
    assert str(path) in error
    assert not (tmp_path / "out").exists()


def test_names_with_equal_yaml_value_are_rejected(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text("recipe: quickstart\nvariants:\n  1.1: {}\n  1.10: {}\n")
    with pytest.raises(UsageError, match="in quotes"):
        read_study(path)


STUDIES = get_bundled_directory("training_args") / "studies"


@pytest.mark.parametrize("name", sorted(path.name for path in STUDIES.glob("*.yaml")))
def test_bundled_studies_are_valid(name):
    assert any(variant.compared_with for variant in read_study(STUDIES / name).variants.values())


@pytest.mark.parametrize("location", ["settings", "variant"])
def test_saved_model_keeps_config_overrides_of_user_recipe(tmp_path, location):
    (tmp_path / "more_dropout.yaml").write_text("extends: quickstart\nconfig_overrides: {dropout: 0.4}\n")
    model = {"model_name_or_path": str(tmp_path / "model")}
    settings, variant = (model, {}) if location == "settings" else ({}, model)
    study = {"recipe": "more_dropout.yaml", "settings": settings, "variants": {"tuned": variant}}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study | {"output_dir": str(tmp_path / "out")}))
    variants = read_study(tmp_path / "study.yaml").variants
    assert [variant.values["config_overrides"] for variant in variants.values()] == [{"dropout": 0.4}] * 2
