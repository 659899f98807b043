"""A user's terms and metrics in recipes and studies. The Python files are the examples of docs/extending.md."""

import json
import re
import shutil

import pytest
import yaml

from hf_mlo import Translator
from hf_mlo.config.flags import parse_flags
from hf_mlo.config.recipes import read_recipe
from hf_mlo.config.settings import resolve_settings
from hf_mlo.experiments import curves
from hf_mlo.experiments.run_flags import get_changed_flags
from hf_mlo.experiments.study import read_study
from tests.helpers.docs_pages import read_python_examples
from tests.helpers.runs import (
    REPOSITORY_ROOT,
    load_saved_weights,
    make_run_flags,
    read_results,
    run_train,
    write_corpus,
)
from tests.helpers.studies import (
    get_run_directories,
    patch_run_processes,
    read_study_report,
    run_experiment,
    write_study,
)
from tests.helpers.training import NO_TERMS, assert_identical

TERM, METRIC = "my_terms.py:LookAhead", "my_metrics.py:exact_match"
LENGTH_METRIC_CODE = """
def length(translations, references, sources):
    return [len(text) / len(source) for text, source in zip(translations, sources)]
length.lower_is_better = True
"""


@pytest.fixture
def directory(tmp_path):
    """A directory with my_terms.py and my_metrics.py."""
    for name, code in zip(("my_terms.py", "my_metrics.py"), read_python_examples("extending.md"), strict=True):
        (tmp_path / name).write_text(code)
    return tmp_path


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


def append_text(path, text):
    path.write_text(path.read_text() + text)


def list_pending_variants(path, capsys):
    """Return the variants that a dry run of the study at `path` lists as still to be trained."""
    capsys.readouterr()
    assert run_experiment(path, "--dry_run") == 0
    return [line.partition(",")[0] for line in capsys.readouterr().out.splitlines()[:-1]]


def test_documented_term_runs_in_documented_study(directory, monkeypatch):
    (text,) = re.findall(r"^```yaml\n(.*?)^```", (REPOSITORY_ROOT / "docs/extending.md").read_text(), re.M | re.S)
    documented_study, panels, draw_figure = yaml.safe_load(text), [], curves._draw_figure
    settings = documented_study["settings"] | {"num_train_epochs": 2, "mle_pretrain_epochs": 0}
    monkeypatch.setattr(
        curves,
        "_draw_figure",
        lambda path, figure_panels, *args: panels.extend(figure_panels) or draw_figure(path, figure_panels, *args),
    )
    with patch_run_processes():
        assert (
            run_experiment(
                write_study(directory, documented_study["variants"], settings, seeds=documented_study["seeds"])
            )
            == 0
        )
    metrics = read_study_report(directory)["test_sets"][0]["metrics"]
    for metric in ("bleu", "exact_match"):
        (difference,) = metrics[metric]["differences"]
        assert (difference["control"], difference["seeds"]) == ("control", [1, 2, 3])
    assert "look_ahead" in panels and str(directory) not in (directory / "out/report.md").read_text()
    changes = [variant["changes"] for variant in read_study_report(directory)["variants"] if variant["changes"]]
    assert changes == [documented_study["variants"]["look ahead"]]
    for (variant, _), run_directory in get_run_directories(directory).items():
        has_term = "look_ahead (weight 0.3)" in (run_directory / "README.md").read_text()
        assert has_term == (run_directory / "term-look_ahead.safetensors").exists() == (variant == "look ahead")


def test_recipe_resolves_term_paths_and_merges_options(directory, monkeypatch):
    (directory / "base.yaml").write_text(f"extends: quickstart\nloss_terms:\n  {TERM}: {{weight: 1e-1, distance: 2}}")
    (directory / "nested").mkdir()
    (directory / "nested/top.yaml").write_text(f"extends: ../base.yaml\nloss_terms:\n  ../{TERM}: {{distance: 3}}")
    recipe = read_recipe(str(directory / "nested/top.yaml"))
    assert resolve_settings(recipe).pipeline.loss_terms == {f"{directory}/{TERM}": {"weight": 0.1, "distance": 3}}
    monkeypatch.chdir(directory)
    flags = parse_flags(["--loss_terms", f"{TERM},weight=2"])
    assert resolve_settings(recipe, flags).pipeline.loss_terms == {f"{directory}/{TERM}": {"weight": 2, "distance": 3}}


def test_repeated_loss_terms_flag_adds_terms(directory, monkeypatch):
    monkeypatch.chdir(directory)
    flags = parse_flags(["--loss_terms", f"{TERM},weight=2", "--seed", "1", "--loss_terms", "b.py:B", "c.py:C"])
    assert flags["loss_terms"] == {
        f"{directory}/{TERM}": {"weight": 2},
        f"{directory}/b.py:B": {},
        f"{directory}/c.py:C": {},
    }


def test_duplicate_term_name_error_lists_both_files(directory, corpus, capsys):
    shutil.copy(directory / "my_terms.py", directory / "copy.py")
    terms = [f"{directory}/{TERM}", f"{directory}/copy.py:LookAhead"]
    message = f"{' and '.join(terms)} are both named 'look_ahead'"
    assert run_train(*make_run_flags(corpus, directory / "run", loss_terms=terms)) == 2
    assert message in capsys.readouterr().err
    assert run_experiment(write_study(directory, {"both": {"loss_terms": terms}}), "--dry_run") == 2
    assert message in capsys.readouterr().err


def test_changed_flags_list_only_differing_terms(directory):
    append_text(directory / "my_terms.py", "\nclass Always(LookAhead):\n    name, baseline = 'always', True\n")
    variants = {"near": {"loss_terms": TERM}, "far": {"loss_terms": {TERM: {"distance": 2}}}}
    study = read_study(write_study(directory, variants, NO_TERMS | {"loss_terms": "my_terms.py:Always"})).variants
    near, far, control = (study[name].values for name in ("near", "far", "control"))
    assert get_changed_flags(near, control) == {"loss_terms": {TERM: {}}}
    assert get_changed_flags(far, near) == {"loss_terms": {TERM: {"distance": 2}}}
    assert get_changed_flags(control, near) == {"loss_terms": {TERM: None}}


def test_run_resumes_only_with_same_term_code_and_model_loads_without_it(directory, corpus, capsys):
    append_text(directory / "my_metrics.py", LENGTH_METRIC_CODE)
    user_flags = {"loss_terms": f"{directory}/{TERM},weight=0.3", "metrics": f"{directory}/my_metrics.py:length"}
    arguments, run_directory = (
        make_run_flags(corpus, directory / "run", **user_flags, metric_for_best_model="length"),
        directory / "run",
    )
    assert run_train(*arguments, "--stop_after_pretraining") == 0
    code = (directory / "my_terms.py").read_text()
    append_text(directory / "my_terms.py", "# Changed.")
    assert run_train(*arguments) == 2
    assert f"the code of {TERM} differs" in capsys.readouterr().err
    (directory / "my_terms.py").write_text(code)
    assert run_train(*arguments) == 0
    assert run_train(*arguments, "--output_dir", directory / "uninterrupted") == 0
    assert_identical(load_saved_weights(run_directory), load_saved_weights(directory / "uninterrupted"))

    sources, translations = (
        path.read_text().splitlines() for path in (corpus / "test.de", run_directory / "generated_predictions.txt")
    )
    ratios = [len(text) / len(source) for text, source in zip(translations, sources, strict=True)]
    assert read_results(run_directory)["predict_length"] == pytest.approx(sum(ratios) / len(ratios), abs=1e-4)
    assert (
        str(directory)
        not in (run_directory / "run_record.json").read_text() + (run_directory / "README.md").read_text()
    )
    (directory / "my_terms.py").write_text("raise SystemExit")
    assert Translator.from_pretrained(run_directory)(sources) == translations


def test_best_model_follows_direction_of_user_metric(directory):
    append_text(directory / "my_metrics.py", LENGTH_METRIC_CODE)
    for name, greater_is_better in (("length", False), ("exact_match", True)):
        flags = {"metrics": [f"{directory}/my_metrics.py:{name}"], "metric_for_best_model": name}
        assert resolve_settings(read_recipe("quickstart"), flags).training.greater_is_better is greater_is_better


def test_control_keeps_only_baseline_terms(directory):
    append_text(directory / "my_terms.py", "\nclass Always(LookAhead):\n    name, baseline = 'always', True\n")
    variants = {
        "both": {"loss_terms": [TERM, "my_terms.py:Always"]},
        "by_option": {"loss_terms": {TERM: {"baseline": True}}},
    }
    study = read_study(write_study(directory, variants)).variants
    control_terms = {
        name: re.findall(r"py:(\w+)", str(study[study[name].compared_with[0]].values)) for name in variants
    }
    assert control_terms == {"both": ["Always"], "by_option": ["LookAhead"]}


def test_study_reruns_what_depends_on_changed_file(directory, capsys):
    (directory / "helpers.py").write_text("SCALE = 1\n")
    append_text(directory / "my_terms.py", "\nfrom helpers import SCALE\n")
    late_variant = {"loss_terms": {TERM: {"second_stage_only": True}}}
    path = write_study(directory, {"late": late_variant}, NO_TERMS | {"metrics": ["bleu", METRIC]})
    with patch_run_processes() as started_recipes:
        assert run_experiment(path) == 0
    assert len(started_recipes) == 3  # The variant, its control, and the pretraining that they share.
    moved_directory = directory / "moved"
    moved_directory.mkdir()
    for name in ("study.yaml", "my_terms.py", "my_metrics.py", "helpers.py"):
        shutil.copy(directory / name, moved_directory)
    assert list_pending_variants(moved_directory / "study.yaml", capsys) == []

    (directory / "my_metrics.py").write_text(
        "def exact_match(translations, references): return [7] * len(translations)"
    )
    with patch_run_processes() as started_recipes:
        assert run_experiment(path) == 0
    assert not started_recipes
    assert read_study_report(directory)["test_sets"][0]["metrics"]["exact_match"]["scores"]["late"]["mean"] == 7
    for study_directory, name in ((directory, "my_terms.py"), (moved_directory, "helpers.py")):
        append_text(study_directory / name, "\nCHANGED = True\n")
        assert list_pending_variants(study_directory / "study.yaml", capsys) == ["late"]
    assert run_train(get_run_directories(directory)["late", 1].with_suffix(".recipe.json")) == 2
    assert "has changed since the study began" in capsys.readouterr().err


def test_study_retrains_when_best_model_metric_changes(directory, capsys):
    path = write_study(directory, {"MLO": {}}, {"metrics": [METRIC], "metric_for_best_model": "exact_match"})

    def list_planned_runs():
        assert run_experiment(path, "--dry_run") == 0
        return set(capsys.readouterr().out.splitlines()[:-1])

    original_runs = list_planned_runs()
    append_text(directory / "my_metrics.py", "# Changed.")
    assert len(original_runs) == 3 and not original_runs & list_planned_runs()


@pytest.mark.parametrize(
    ("flag", "value", "code", "message"),
    [
        ("loss_terms", "LookAhead", "", "FILE.py:NAME"),
        ("loss_terms", "other.py:LookAhead", "", "other.py does not exist"),
        ("loss_terms", "my_terms.py:LookAhed", "", "Did you mean LookAhead"),
        ("loss_terms", "my_terms.py:nn", "", "not a subclass"),
        ("loss_terms", f"{TERM},distanse=2", "", "'distanse'. It takes weight, distance"),
        ("loss_terms", f"{TERM},weight=much", "", "`weight` of LookAhead"),
        ("loss_terms", f"{TERM},name=loss", "", "named 'loss'"),
        ("loss_terms", TERM, "def (", r"SyntaxError.*my_terms.py, line \d+"),
        ("loss_terms", TERM, "import not_installed", r"my_terms.py, line \d+: ModuleNotFoundError"),
        ("loss_terms", f"{TERM},second_stage_only=true,distance=x", "", r"look_ahead failed at .*line \d+: TypeError"),
        ("loss_terms", TERM, "LookAhead.forward = lambda _, batch: batch.log_probs.sum()", "one loss for each"),
        ("metric_for_best_model", METRIC, "", "bare name. Give --metric_for_best_model exact_match,"),
        ("metrics", "my_terms.py:mean", "def mean(a, b): return 1.0", "one finite number for each"),
        ("metrics", "my_terms.py:bleu", "def bleu(a, b): return [1.0] * len(a)", "is taken"),
        ("metrics", "my_terms.py:few", "def few(a): return a", "metric few failed"),
    ],
)
def test_invalid_term_or_metric_fails_before_training(
    flag, value, code, message, directory, corpus, capsys, monkeypatch
):
    monkeypatch.chdir(directory)
    append_text(directory / "my_terms.py", f"\n{code}\n")
    assert run_train(*make_run_flags(corpus, "run", **{flag: value})) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not (directory / "run").exists()


def test_json_recipe_accepts_terms_and_metrics(directory):
    (directory / "recipe.json").write_text(json.dumps({"extends": "quickstart", "loss_terms": TERM, "metrics": METRIC}))
    arguments = resolve_settings(read_recipe(str(directory / "recipe.json"))).pipeline
    assert (arguments.loss_terms, arguments.metric_names) == ({f"{directory}/{TERM}": {}}, ["bleu", "exact_match"])
