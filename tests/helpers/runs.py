"""Small runs of the train command, in this process or in subprocesses, and readers for their output."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from safetensors.torch import load_file

from hf_mlo.cli import main
from hf_mlo.data.synthetic import generate_synthetic_pairs

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
SELF_SIGNALING_SCRIPT = Path(__file__).with_name("self_signaling_script.py")


def write_corpus(directory, sizes=(("train", 48), ("validation", 7), ("test", 11))):
    """Write `SPLIT.de`, `SPLIT.en` and `SPLIT.json` for each `(split, pair_count)` in `sizes`. Return `directory`."""
    directory.mkdir(exist_ok=True)
    for split, size in sizes:
        pairs = generate_synthetic_pairs(split)[:size]
        for language, side in zip(("de", "en"), zip(*pairs, strict=True), strict=True):
            (directory / f"{split}.{language}").write_text("".join(f"{line}\n" for line in side), encoding="utf-8")
        rows = (json.dumps({"translation": {"de": de, "en": en}}) + "\n" for de, en in pairs)
        (directory / f"{split}.json").write_text("".join(rows), encoding="utf-8")
    return directory


def format_flags(**values):
    """Convert keyword arguments to command-line arguments, omitting those that are None."""
    arguments = []
    for name, value in values.items():
        if value is not None:
            arguments += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    return arguments


def make_run_flags(corpus, output_dir, **overrides):
    """Return the arguments of a 12-step run from scratch, with every loss term and scheduled sampling enabled."""
    values = {
        "source_lang": "de",
        "target_lang": "en",
        **{f"{split}_file": corpus / split for split in ("train", "validation", "test")},
        "cache_dir": corpus / "cache",
        "output_dir": output_dir,
        "vocab_size": 500,
        "architecture": "rnnsearch",
        "config_overrides": "embedding_size=16,hidden_size=16,encoder_layers=1,dropout=0.1",
        "num_train_epochs": 2,
        "mle_pretrain_epochs": 1,
        "concept_loss_weight": 1,
        "scheduled_sampling": "word",
        "sampling_decay": 2,
        "learning_rate": 0.03,
        "val_max_target_length": 12,
        "use_cpu": True,
        "disable_tqdm": True,
    }
    return format_flags(**values | overrides)


def run_train(*arguments):
    return main(["train", *map(str, arguments)])


def read_lines(path):
    return Path(path).read_text(encoding="utf-8").splitlines()


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def read_trainer_state(directory):
    return read_json(Path(directory, "trainer_state.json"))


def read_results(directory, split="all"):
    return read_json(directory / f"{split}_results.json")


def load_saved_weights(directory):
    return {path.name: load_file(path) for path in directory.glob("*.safetensors")}


def read_directory_files(directory):
    """Map the relative path of each file below `directory` to its bytes."""
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def run_on_two_ranks(*arguments, check=True):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2", "--main_process_port", port]
    return run_python(*launcher, *arguments, check=check)


def run_python(*arguments, check=True):
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(REPOSITORY_ROOT), os.environ.get("PYTHONPATH", "")])}
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True, timeout=600)
    assert not check or process.returncode == 0, process.stderr[-4000:]
    return process
