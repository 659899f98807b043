"""What a train command resolves to, for a new run and for one that started under format 2."""

import json
import shlex
from pathlib import Path

import pytest

from hf_mlo.config.command import resolve_command
from hf_mlo.config.flags import parse_flags
from hf_mlo.errors import UsageError
from hf_mlo.pipeline.evaluation.metric_selection import get_length_penalty_metric
from hf_mlo.tokenization.files import TokenizerSettings, save_settings

DATA_FLAGS = "--train_file train.tsv --test_file test.tsv"
MODEL_FLAGS = f"--model_name_or_path model {DATA_FLAGS}"
SCRATCH_FLAGS = f"--source_lang de --target_lang en --validation_file dev.tsv {DATA_FLAGS}"
UPSTREAM_ARGUMENTS = {"model_name_or_path": "model", "train_file": "a.json", "validation_file": "b.json"}


@pytest.fixture(autouse=True)
def model_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").mkdir()
    save_settings(Path("model"), TokenizerSettings("de", "en"))
    Path("model/config.json").write_text(json.dumps({"dropout": 0.1, "hidden_size": 8}))


def resolve_arguments(recipe_name, arguments="", first_format=None):
    return resolve_command(recipe_name, parse_flags(shlex.split(arguments)), first_format)


def write_recipe(text, filename="recipe.yaml"):
    Path(filename).write_text(text)
    return filename


@pytest.mark.parametrize("action_flags", ["--do_train", "--do_train --do_eval", "--do_train --do_predict"])
@pytest.mark.parametrize(("recipe_name", "flags"), [("finetune", MODEL_FLAGS), ("scratch_fast", SCRATCH_FLAGS)])
def test_do_train_does_not_change_recipe(recipe_name, flags, action_flags):
    assert (
        resolve_arguments(recipe_name, f"{flags} {action_flags}").values == resolve_arguments(recipe_name, flags).values
    )


@pytest.mark.parametrize("flag", ["do_eval", "do_predict"])
def test_scoring_flag_alone_scores_with_recipe_defaults_and_does_not_train(flag):
    settings = resolve_arguments("finetune", f"{MODEL_FLAGS} --{flag}")
    args = settings.training
    assert (args.do_train, args.do_eval, args.do_predict) == (False, flag == "do_eval", flag == "do_predict")
    assert (args.predict_with_generate, settings.pipeline.num_beams) == (True, 4)


@pytest.mark.parametrize(
    ("filename", "values", "flags", "first_format", "is_upstream"),
    [
        ("arguments.json", {"do_train": True}, "", None, True),
        ("arguments.json", {"do_train": True}, "--learning_rate 1", None, True),
        ("recipe.json", {}, "--do_train", None, False),
        ("recipe.json", {"do_train": True, "format_version": 1}, "", None, False),
        ("recipe.json", {"do_train": True, "study_format": 3}, "", None, False),
        ("recipe.json", {"do_train": True, "study_format": 2}, "", None, True),
        ("recipe.yaml", {"do_train": True}, "", None, False),
        ("recipe.yaml", {}, "--do_train", 2, True),
    ],
)
def test_only_argument_file_gets_upstream_defaults(filename, values, flags, first_format, is_upstream):
    settings = resolve_arguments(write_recipe(json.dumps(UPSTREAM_ARGUMENTS | values), filename), flags, first_format)
    assert settings.uses_upstream_defaults == is_upstream
    args = settings.training
    expected = (not is_upstream,) * 3
    assert (args.do_eval, args.load_best_model_at_end, args.predict_with_generate) == expected


@pytest.mark.parametrize(
    ("flags", "first_format", "expected_for_model", "expected_for_penalty"),
    [
        ("", None, ("bleu", True), ("bleu", True)),
        ("--metrics multi_bleu chrf", None, ("multi_bleu", True), ("multi_bleu", True)),
        ("--metrics ter", None, ("ter", False), ("ter", False)),
        ("--metrics mine.py:errors", None, ("errors", False), ("errors", False)),
        ("--metrics token_accuracy ter", None, ("token_accuracy", True), ("ter", False)),
        ("--metrics ter --metric_for_best_model bleu", None, ("bleu", True), ("bleu", True)),
        ("--metrics ter --save_strategy no", None, (None, None), ("ter", False)),
        ("--metrics ter", 2, ("bleu", True), ("bleu", True)),
        ("--metrics ter --save_strategy no", 2, (None, None), ("bleu", True)),
    ],
)
def test_first_metric_selects_model_and_length_penalty(flags, first_format, expected_for_model, expected_for_penalty):
    Path("mine.py").write_text("def errors(translations, references): ...\nerrors.lower_is_better = True\n")
    settings = resolve_arguments("scratch_fast", f"{SCRATCH_FLAGS} {flags}", first_format)
    assert (settings.training.metric_for_best_model, settings.training.greater_is_better) == expected_for_model
    assert get_length_penalty_metric(settings) == expected_for_penalty


def test_metrics_of_bundled_recipe_do_not_select_model():
    assert resolve_arguments("wmt_en_zh/mlo").training.metric_for_best_model == "bleu"
    recipe_name = write_recipe("extends: wmt_en_zh/mlo\nmetrics: [chrf]")
    assert resolve_arguments(recipe_name).training.metric_for_best_model == "chrf"


@pytest.mark.parametrize(
    ("recipe", "flags", "first_format", "expected"),
    [
        ("extends: scratch_fast", "", None, {}),
        ("extends: scratch_fast\nconfig_overrides: {dropout: 0.4}", "", None, {"dropout": 0.4}),
        ("extends: scratch_fast\nconfig_overrides: a=1,b=2", "--config_overrides b=3", None, {"a": 1, "b": 3}),
        ("architecture: lstm\nconfig_overrides: dropout=0.4,hidden_size=9,other_dropout=0", "", None, {"dropout": 0.4}),
        ("extends: scratch_fast\nconfig_overrides: {dropout: 0.4}", "", 2, {}),
    ],
)
def test_config_overrides_of_user_recipe_apply_to_saved_model(recipe, flags, first_format, expected):
    assert resolve_arguments(write_recipe(recipe), f"{MODEL_FLAGS} {flags}", first_format).model.overrides == expected


@pytest.mark.parametrize(
    ("flags", "expected"), [("", ("de", "en")), ("--target_lang fr", ("de", "fr")), ("--source_lang de", ("de", "en"))]
)
def test_languages_default_to_those_of_saved_model(flags, expected):
    data = resolve_arguments("finetune", f"{MODEL_FLAGS} {flags}").data
    assert (data.source_lang, data.target_lang) == expected


@pytest.mark.parametrize(
    ("flags", "missing_flag"), [("--source_lang en", "target_lang"), ("--model_name_or_path .", "source_lang")]
)
def test_language_that_model_does_not_determine_is_required(flags, missing_flag):
    with pytest.raises(UsageError, match=f"--{missing_flag} is missing"):
        resolve_arguments("finetune", f"{MODEL_FLAGS} {flags}")


def test_format_version_may_be_quoted():
    assert resolve_arguments(write_recipe('format_version: "1"\nextends: quickstart')).model.architecture
    with pytest.raises(UsageError, match="Upgrade"):
        resolve_arguments(write_recipe('format_version: "2"\nextends: quickstart'))


@pytest.mark.parametrize(
    ("corpora", "first_format", "expected"),
    [
        ("'a.tsv,source_prefix=EN: ' 'b.tsv,target_lang=fr,source_prefix=FR: '", None, "EN: "),
        ("'a.tsv,source_prefix=BT: ' b.tsv", None, None),
        ("'a.tsv,source_prefix=EN: '", 2, None),
    ],
)
def test_prefix_of_all_corpora_in_main_direction_is_run_prefix(corpora, first_format, expected):
    settings = resolve_arguments("finetune", f"--model_name_or_path model --train_file {corpora}", first_format)
    assert settings.tokenizer.source_prefix == expected
