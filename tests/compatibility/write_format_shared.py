"""Code shared by the fixture writers. It imports the checked-out release, so it must run under every one of them."""

import io
import json
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import chdir, redirect_stdout
from itertools import count
from pathlib import Path
from unittest.mock import patch

import yaml
from tests.tiny_runs import write_corpus

import hf_mlo
from hf_mlo.bundled import bundled_folder
from hf_mlo.cli import main
from hf_mlo.experiments.run_values import pretraining_values, run_key
from hf_mlo.experiments.study import read_study

FIXTURE_DIRECTORY = Path(__file__).resolve().parent
INTERRUPTED_STEP = 6
BASE_RECIPE = {
    "source_lang": "de",
    "target_lang": "en",
    **{f"{split}_file": f"corpus/{split}" for split in ("train", "validation", "test")},
    "cache_dir": "cache",
    "vocab_size": 330,
    "architecture": "rnnsearch",
    "config_overrides": {"embedding_size": 8, "hidden_size": 8, "encoder_layers": 1, "dropout": 0.1},
    "num_train_epochs": 3,
    "mle_pretrain_epochs": 1,
    "concept_loss_weight": 0.5,
    "scheduled_sampling": "word",
    "sampling_decay": 2,
    "label_smoothing_factor": 0.1,
    "learning_rate": 0.02,
    "mlo_learning_rate": 0.01,
    "warmup_steps": 2,
    "val_max_target_length": 12,
    "logging_steps": 1,
    "save_total_limit": 1,
    "use_cpu": True,
    "disable_tqdm": True,
}


def write_yaml(name, values):
    Path(f"{name}.yaml").write_text(yaml.safe_dump(values, sort_keys=False), encoding="utf-8")


def translate_n_best(model_directory, sources):
    """Map each source to its two best `(text, score)` hypotheses."""
    translator = hf_mlo.Translator.from_pretrained(model_directory)
    return dict(zip(sources, translator.stream(sources, n_best=2), strict=True))


def write_unfinished_run(name, overrides):
    """Interrupt a run at `INTERRUPTED_STEP`, in its second stage. Return the loss log of an uninterrupted run."""
    write_yaml(name, {"extends": "base.yaml", "output_dir": name} | overrides)
    call_counter, compute_loss = count(1), hf_mlo.MLOTrainer.compute_loss

    def compute_loss_and_interrupt(trainer, *args, **kwargs):
        if trainer.model.training and next(call_counter) == INTERRUPTED_STEP:
            signal.raise_signal(signal.SIGTERM)
        return compute_loss(trainer, *args, **kwargs)

    with patch.object(hf_mlo.MLOTrainer, "compute_loss", compute_loss_and_interrupt):
        assert main(["train", f"{name}.yaml"]) == 128 + signal.SIGTERM
    assert main(["train", f"{name}.yaml", "--output_dir", "uninterrupted"]) == 0
    history = json.loads(Path("uninterrupted/trainer_state.json").read_text())["log_history"]
    shutil.rmtree("uninterrupted")
    return [record for record in history if "loss" in record]


def write_half_done_study():
    """Interrupt a study while its third run trains. Return the lines of `--dry_run`, which list the remaining runs."""
    variants = {"MLO": {"concept_loss_weight": 0, "scheduled_sampling": "none"}, "everything": {}}
    settings = {"num_train_epochs": 8, "logging_steps": 8}
    write_yaml(
        "study", {"recipe": "base", "settings": settings, "seeds": 1, "variants": variants, "output_dir": "study"}
    )
    process = subprocess.Popen([sys.executable, "-m", "hf_mlo", "experiment", "study.yaml", "--jobs", "1"])
    while not any(Path("study").glob("runs/mlo-*/seed-1/checkpoint-*/trainer_state.json")):
        assert process.poll() is None
        time.sleep(0.01)
    process.terminate()
    process.wait()
    with redirect_stdout(io.StringIO()) as stdout:
        assert main(["experiment", "study.yaml", "--dry_run"]) == 0
    return stdout.getvalue().splitlines()


def compute_study_keys():
    """For each variant of each bundled study, return the run key and the key of its pretraining stage, if any."""

    def compute_variant_keys(values):
        return [stage and run_key(stage, "corpus") for stage in (values, pretraining_values(values))]

    return {
        path.stem: {name: compute_variant_keys(variant.values) for name, variant in read_study(path).variants.items()}
        for path in sorted(bundled_folder("training_args").glob("studies/*"))
    }


def write_fixtures(name, write_files, unfinished_runs):
    """Write NAME.tar.xz and NAME.json.

    Args:
        write_files: Runs in a temporary directory that holds a corpus and `base.yaml`. The files that it leaves there
            go into the archive, and the mapping that it returns goes into the JSON file.
        unfinished_runs: The recipe overrides of each run to interrupt, by name. A half-done study is always added.
    """
    with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
        write_corpus(Path("corpus"), (("train", 30), ("validation", 4), ("test", 4)))
        write_yaml("base", BASE_RECIPE)
        expected = write_files() | {
            "studies": compute_study_keys(),
            "logs": {run: write_unfinished_run(run, overrides) for run, overrides in unfinished_runs.items()},
            "runs_left": write_half_done_study(),
        }
        shutil.rmtree("cache")
        with tarfile.open(FIXTURE_DIRECTORY / f"{name}.tar.xz", "w:xz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path, filter=_remove_owner_and_time)
    lines = (f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in expected.items())
    (FIXTURE_DIRECTORY / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def _remove_owner_and_time(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)
