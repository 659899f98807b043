"""Writes format-2.tar.xz and format-2.json. It runs only under that release, with its `word2vec` and `export` extras:

git worktree add ../format-2 dd7d832
PYTHONPATH=../format-2 python3.11 tests/compatibility/write_format_2.py
"""

from pathlib import Path

import interface
import write_format_shared as shared
from tests.corpus_files import tmx_of, write
from tests.tiny_models import TINY_SIZES

import hf_mlo
from hf_mlo.cli import main
from hf_mlo.config.flags import GROUPS
from hf_mlo.config.recipes import bundled_recipes, read_recipe

PHRASES = [("Welcome, {}!", "Bienvenue, {} !"), ("Delete {} now", "Supprimer {}"), ("{} is full", "{} est plein")]
# The training data has none of these placeholders, so only a mask can carry them through the model.
SOURCES = ["Welcome, ${who}!", "Delete {user} now", "<img/> is full"]
MEMORY_RECIPE = {
    "source_lang": "en",
    "target_lang": "fr",
    "train_file": "corpus/memory.tmx",
    "cache_dir": "cache",
    "vocab_size": 330,
    "word_loss_weight": 0,
    "sentence_loss_weight": 0,
    "learning_rate": 0.01,
    "max_steps": 300,
    "max_target_length": 20,
    "eval_strategy": "no",
    "save_strategy": "no",
    "use_cpu": True,
    "disable_tqdm": True,
}
SMALL_GRU = {"embedding_size": 32, "hidden_size": 32, "encoder_layers": 1, "conditional_gru": True}
FINISHED_RUNS = {
    "masks": {
        "architecture": "rnnsearch",
        "config_overrides": SMALL_GRU | {"dropout": 0.0},
        "separate_vocabularies": True,
    },
    "transformer": {"architecture": "transformer", "config_overrides": TINY_SIZES["transformer"]},
}
UNFINISHED_RUNS = {
    "muon_mixture": {
        "train_file": [
            "corpus/train,weight=0.7",
            "corpus/train,source_lang=en,target_lang=de,source_prefix=de: ,weight=0.3",
        ],
        "config_overrides": {"conditional_gru": True, "tie_word_embeddings": True},
        "optim": "muon",
        "weight_decay": 0.15,
        "sentence_loss_per_token": True,
        "mlo_learning_rate": None,
    },
    "lstm_word2vec": {
        "architecture": "lstm",
        "config_overrides": {"embedding_size": 8, "hidden_size": 8, "num_layers": 2, "dropout": 0.1},
        "word_vectors": "corpus",
    },
}


def write_models():
    """Train `FINISHED_RUNS` on a translation memory, export the Transformer, and return all their translations."""
    units = [
        [("en", english.format(f"<ph>{placeholder}</ph>")), ("fr", french.format(f"<ph>{placeholder}</ph>"))]
        for placeholder in ("%s", "{0}", "%(name)s")
        for english, french in PHRASES
    ]
    write(Path("corpus/memory.tmx"), tmx_of(units))
    for name, overrides in FINISHED_RUNS.items():
        shared.write_yaml(name, MEMORY_RECIPE | overrides | {"output_dir": f"models/{name}"})
        assert main(["train", f"{name}.yaml"]) == 0
    # int8 scores depend on the CPU's instruction set.
    assert main(["export", "models/transformer", "--output", "models/export", "--quantization", "float32"]) == 0
    return {name: shared.translate_n_best(f"models/{name}", SOURCES) for name in (*FINISHED_RUNS, "export")}


def read_interface():
    return {
        "names": hf_mlo.__all__,
        "flags": {command: interface.list_flags(command) for command in interface.COMMANDS},
        "defaults": interface.get_flag_defaults(GROUPS),
        "config": interface.get_config_defaults(),
        "signatures": {name: interface.list_parameters(name) for name in interface.DOCUMENTED_CALLABLES},
    }


def write_files():
    recipes = {name: read_recipe(name) for name in bundled_recipes()}
    return read_interface() | {"recipes": recipes, "translations": write_models()}


if __name__ == "__main__":
    shared.write_fixtures("format-2", write_files, UNFINISHED_RUNS)
