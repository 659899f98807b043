"""Writes format-1.tar.xz and format-1.json. It runs only under that release:

git worktree add ../format-1 335697c
PYTHONPATH=../format-1 python tests/compatibility/write_format_1.py
"""

import shutil
from pathlib import Path

import write_format_shared as shared
from tests.tiny_models import TINY_SIZES, tiny_model
from tests.tiny_tokenizers import tiny_t5

from hf_mlo.cli import main
from hf_mlo.training.recipes import bundled_recipes, read_recipe

MODELS = {
    **{name: {"architecture": name, "config_overrides": sizes} for name, sizes in TINY_SIZES.items()},
    "two_vocabularies": {"separate_vocabularies": True, "casing": "lower"},
    "finetuned": {"architecture": None, "config_overrides": None, "model_name_or_path": "t5", "source_prefix": "to: "},
}
UNFINISHED_RUNS = {
    "unfinished": {},
    # That release ignores both settings.
    "misread": {"warmup_ratio": 0.5, "dataloader_drop_last": True},
}


def write_models():
    """Train one model for each entry of `MODELS`, and return their translations."""
    vocab_size = len(tiny_t5(Path("t5")))
    tiny_model("t5", vocab_size=vocab_size, eos_token_id=1, decoder_start_token_id=0).save_pretrained("t5")
    sources = Path("corpus/train.de").read_text(encoding="utf-8").splitlines()[:4]
    schedule = {"num_train_epochs": 30, "mle_pretrain_epochs": 29, "save_strategy": "no", "eval_strategy": "no"}
    translations = {}
    for name, overrides in MODELS.items():
        output = {"logging_steps": 100, "output_dir": f"models/{name}"}
        shared.write_yaml("model", shared.BASE_RECIPE | overrides | schedule | output)
        assert main(["train", "model.yaml"]) == 0
        translations[name] = shared.translate_n_best(f"models/{name}", sources)
    shutil.rmtree("t5")
    Path("model.yaml").unlink()
    return translations


def write_files():
    recipes = {name: read_recipe(name) for name in bundled_recipes()}
    return {"recipes": recipes, "translations": write_models()}


if __name__ == "__main__":
    shared.write_fixtures("format-1", write_files, UNFINISHED_RUNS)
