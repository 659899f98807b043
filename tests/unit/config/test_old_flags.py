import pytest

from hf_mlo.config.recipes import read_recipe
from hf_mlo.config.settings import resolve_settings
from hf_mlo.experiments.study import read_study


@pytest.mark.parametrize("extends", ["extends: base\n{top}", "extends: [base, other]"])
@pytest.mark.parametrize(
    ("base", "top", "name", "expected"),
    [
        ("warmup_steps: 0.02", "warmup_ratio: 0.3", "warmup_steps", 0.3),
        ("warmup_ratio: 0.3", "warmup_steps: 0", "warmup_steps", 0),
        ("eval_strategy: epoch", "evaluation_strategy: no", "eval_strategy", "no"),
        ("optim: sgd", "adafactor: true", "optim", "adafactor"),
        ("optim: sgd", "adafactor: false", "optim", "sgd"),
        ("train_sampling_strategy: group_by_length", "group_by_length: false", "train_sampling_strategy", "random"),
        ("", "per_gpu_train_batch_size: 5", "per_device_train_batch_size", 5),
        ("max_tokens_per_batch: 99", "per_gpu_train_batch_size: 5", "max_tokens_per_batch", None),
        ("", "warmup_ratio: 0.3\nwarmup_steps: 7", "warmup_steps", 7),
        ("activation_checkpointing: true", "gradient_checkpointing: false", "activation_checkpointing", False),
        ("gradient_checkpointing: false", "activation_checkpointing: true", "activation_checkpointing", True),
    ],
)
def test_later_recipe_overrides_under_old_or_current_name(extends, base, top, name, expected, tmp_path):
    files = {
        "base": f"extends: quickstart\n{base}",
        "other": top,
        "top": extends.format(top=top),
        "study": "recipe: top\nvariants: {one: {}}",
    }
    for stem, text in files.items():
        (tmp_path / f"{stem}.yaml").write_text(text)
    for values in (read_recipe(str(tmp_path / "top.yaml")), read_study(tmp_path / "study.yaml").variants["one"].values):
        assert getattr(resolve_settings(values).training, name) == expected


@pytest.mark.filterwarnings("error:.*gradient_checkpointing:FutureWarning")
def test_deprecated_alias_keeps_its_name_in_values_and_causes_no_warning():
    settings = resolve_settings(read_recipe("quickstart"), {"gradient_checkpointing": True})
    assert settings.training.activation_checkpointing
    assert settings.values["gradient_checkpointing"]
    assert "activation_checkpointing" not in settings.values
