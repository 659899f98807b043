from dataclasses import FrozenInstanceError, fields

import pytest

from hf_mlo.config.flags import parse_flags
from hf_mlo.config.recipes import read_recipe
from hf_mlo.config.settings import resolve_settings
from hf_mlo.errors import UsageError


def resolve_command(tmp_path, recipe, flags=""):
    (tmp_path / "recipe.yaml").write_text(recipe)
    return resolve_settings(read_recipe(str(tmp_path / "recipe.yaml")), parse_flags(flags.split()))


def test_flags_override_recipe_which_overrides_its_parent(tmp_path):
    recipe = (
        "extends: quickstart\nlearning_rate: 1e-3\nsave_strategy: no\nsource_lang: no\nconfig_overrides: {dropout: 0.4}"
    )
    settings = resolve_command(
        tmp_path, recipe, "--num_beams 5 --config_overrides hidden_size=7 --loss_sensitive_sampling"
    )
    assert (settings.training.learning_rate, settings.training.save_strategy, settings.data.source_lang) == (
        0.001,
        "no",
        "no",
    )
    assert (settings.pipeline.num_beams, settings.training.loss_sensitive_sampling) == (5, True)
    assert settings.model.overrides == read_recipe("quickstart")["config_overrides"] | {
        "dropout": 0.4,
        "hidden_size": 7,
    }


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("quickstart", "", "group_by_length"),
        ("quickstart_lstm", "", "random"),
        ("quickstart_lstm", "--config_overrides batch_norm_weight=0", "group_by_length"),
        ("quickstart_lstm", "--train_sampling_strategy group_by_length", "group_by_length"),
    ],
)
def test_batches_are_by_length_unless_model_uses_batch_norm(name, flags, expected, tmp_path):
    assert resolve_command(tmp_path, f"extends: {name}", flags).training.train_sampling_strategy == expected


def test_model_flag_replaces_architecture_of_recipe(tmp_path):
    model = resolve_command(tmp_path, "extends: quickstart", "--model_name_or_path saved").model
    assert (model.model_name_or_path, model.architecture, model.overrides) == ("saved", None, {})


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", ("epoch", "epoch", True, "bleu")),
        ("--save_steps 7", ("steps", "steps", True, "bleu")),
        ("--save_strategy no", ("epoch", "no", False, None)),
        ("--eval_strategy no --save_strategy steps", ("no", "steps", False, None)),
        ("--model_name_or_path saved --do_train", ("epoch", "epoch", True, "bleu")),
    ],
)
def test_best_model_is_loaded_by_default(flags, expected, tmp_path):
    args = resolve_command(tmp_path, "extends: quickstart", flags).training
    assert (args.eval_strategy, args.save_strategy, args.load_best_model_at_end, args.metric_for_best_model) == expected


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("extends: quickstart\nlerning_rate: 1", "unknown key `lerning_rate`. Did you mean learning_rate"),
        ("extends: quickstart\nnum_beams: 2.5", "`num_beams` .* an integer"),
        ("extends: quickstart\nlearning_rate: true", "`learning_rate` .* a number"),
        ("extends: quickstart\nseed:", "`seed`"),
        ("seed: 1\nseed: 2", "`seed` is given twice"),
        ("extends: recipe", "extends itself"),
        ("extends: nothing", "no recipe 'nothing'"),
        ("format_version: 2", "Upgrade"),
        ("format_version: new", "must be an integer"),
        ("- a list", "name: value"),
        ("a: [", "cannot be read"),
    ],
)
def test_invalid_recipe_raises_error_that_names_the_cause(recipe, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        resolve_command(tmp_path, recipe)


def test_settings_are_frozen(tmp_path):
    settings = resolve_command(tmp_path, "extends: quickstart")
    for group in (settings, settings.model, settings.data, settings.tokenizer, settings.pipeline):
        with pytest.raises(FrozenInstanceError):
            setattr(group, fields(group)[0].name, None)
    with pytest.raises(TypeError):
        settings.values["seed"] = 1


def test_replace_training_leaves_the_original_unchanged(tmp_path):
    settings = resolve_command(tmp_path, "extends: quickstart")
    derived = settings.replace_training(metric_for_best_model="chrf")
    assert (settings.training.metric_for_best_model, derived.training.metric_for_best_model) == ("bleu", "chrf")
