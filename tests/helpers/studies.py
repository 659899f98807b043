"""Write small studies, and execute their runs in the test process."""

import io
import json
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import psutil
import yaml

from hf_mlo.cli import main
from tests.helpers.runs import write_corpus

CROSS_ENTROPY = {"cross_entropy_only": True}
CONCEPT = {"concept_loss_weight": 1}
TRANSFORMER = {
    "architecture": "transformer",
    "config_overrides": "d_model=8,encoder_layers=1,decoder_layers=1,encoder_ffn_dim=8,decoder_ffn_dim=8",
}


def write_study(directory, variants, settings=None, **top_level_keys):
    """Write a study with MLO enabled and two epochs of four steps, the first of which is pretraining."""
    corpus = directory / "corpus"
    if not corpus.exists():
        write_corpus(corpus, (("train", 32), ("validation", 4), ("test", 6)))
    default_settings = {
        "source_lang": "de",
        "target_lang": "en",
        **{f"{split}_file": str(corpus / split) for split in ("train", "validation", "test")},
        "cache_dir": str(corpus / "cache"),
        "vocab_size": 500,
        "architecture": "rnnsearch",
        "config_overrides": {"embedding_size": 16, "hidden_size": 16, "encoder_layers": 1, "dropout": 0.1},
        "num_train_epochs": 2,
        "mle_pretrain_epochs": 1,
        "learning_rate": 0.03,
        "mlo_learning_rate": 0.01,
        "val_max_target_length": 10,
        "use_cpu": True,
    }
    study = {"settings": default_settings | (settings or {}), "seeds": [1], "output_dir": str(directory / "out")}
    path = directory / "study.yaml"
    path.write_text(yaml.safe_dump(study | top_level_keys | {"variants": variants}, sort_keys=False), encoding="utf-8")
    return path


def run_experiment(*arguments):
    return main(["experiment", *map(str, arguments)])


def read_study_report(directory):
    return json.loads((directory / "out" / "report.json").read_text(encoding="utf-8"))


def get_run_directories(directory):
    """Return the directory of each run in the study's report, by `(variant name, seed)`."""
    variants = read_study_report(directory)["variants"]
    return {
        (variant["name"], run["seed"]): directory / "out" / run["folder"]
        for variant in variants
        for run in variant["runs"]
    }


@contextmanager
def patch_run_processes():
    """Execute each run's train command in this process, to save import time. Yield a list of the started recipes."""
    started_recipes = []

    class InProcessRun(psutil.Process):
        def __init__(self, command, stdout, **_):
            super().__init__()
            started_recipes.append(json.loads(Path(command[-1]).read_text(encoding="utf-8")))
            with redirect_stdout(stdout), redirect_stderr(stdout):
                self.stdin, self.returncode = io.BytesIO(), main(command[-2:])

        def poll(self):
            return self.returncode

    with patch("psutil.Popen", InProcessRun), patch("hf_mlo.experiments.scheduler._POLL_SECONDS", 0):
        yield started_recipes
