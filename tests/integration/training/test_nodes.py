"""The bundled multi-node config, with one launcher for each node on loopback, and no shared directory."""

import os
import shutil
import socket
import subprocess
import sys

from hf_mlo.utils.package_data import get_bundled_directory
from tests.helpers.runs import (
    REPOSITORY_ROOT,
    SELF_SIGNALING_SCRIPT,
    load_saved_weights,
    make_run_flags,
    read_results,
    write_corpus,
)
from tests.helpers.training import assert_identical


def run_on_two_nodes(corpus, directory, *script):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "accelerate.commands.launch"]
    launcher += [
        "--config_file",
        get_bundled_directory("training_args") / "accelerate/multi_node.yaml",
        "--num_processes",
        2,
    ]
    launcher += ["--main_process_ip", "127.0.0.1", "--main_process_port", port]
    settings = {"per_device_train_batch_size": 4, "save_steps": 3, "optim": "muon", "subword_dropout": 0.1}
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(REPOSITORY_ROOT), os.environ.get("PYTHONPATH", "")])}
    nodes = []
    for rank in range(2):
        command = [
            *launcher,
            "--machine_rank",
            rank,
            *script,
            *make_run_flags(corpus, directory / f"node-{rank}", **settings),
        ]
        with (corpus / f"node-{rank}.log").open("w") as log:
            nodes.append(
                subprocess.Popen(list(map(str, command)), cwd=REPOSITORY_ROOT, env=environment, stdout=log, stderr=log)
            )
    try:
        return [node.wait(600) for node in nodes], "".join(path.read_text() for path in sorted(corpus.glob("*.log")))
    finally:
        for node in nodes:
            node.terminate()


def test_two_nodes_resume_after_sigkill_with_uninterrupted_weights(tmp_path):
    corpus, run, uninterrupted = write_corpus(tmp_path / "corpus"), tmp_path / "run", tmp_path / "uninterrupted"
    statuses, log = run_on_two_nodes(corpus, run, SELF_SIGNALING_SCRIPT, "SIGKILL", "compute_loss", 8)
    assert all(statuses), log
    shutil.rmtree(run / "node-1" / "checkpoint-6")  # As if SIGKILL had arrived while this node was still saving.
    for directory in (uninterrupted, run):
        statuses, log = run_on_two_nodes(corpus, directory, "run_translation.py")
        assert statuses == [0, 0], log
    assert f"Resuming from {run / 'node-0' / 'checkpoint-3'}" in log
    for node in ("node-0", "node-1"):
        assert_identical(load_saved_weights(run / node), load_saved_weights(uninterrupted / "node-0"))
        assert read_results(run / node)["predict_samples"] == 11
    # The config enables bf16.
    assert '"bf16": true' in (run / "node-0" / "run_record.json").read_text()
    assert "bf16" in (run / "node-0" / "README.md").read_text()
