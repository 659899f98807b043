"""Training in two processes, over gloo."""

from pathlib import Path

import pytest
import torch
from accelerate.commands.config.config_args import load_config_from_file
from torch.testing import assert_close

from hf_mlo import Translator
from hf_mlo.utils.package_data import get_bundled_directory
from tests.helpers.runs import (
    SELF_SIGNALING_SCRIPT,
    load_saved_weights,
    make_run_flags,
    read_results,
    run_on_two_ranks,
    write_corpus,
)
from tests.helpers.training import assert_identical
from tests.integration.training.ranks_script import run_common_cases


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ranks")
    run_on_two_ranks(Path(__file__).with_name("ranks_script.py"), directory)
    return [torch.load(directory / f"rank-{rank}.pt") for rank in range(2)]


def test_two_ranks_match_updates_schedule_and_predictions_of_one(ranks, tmp_path):
    single_rank = run_common_cases(tmp_path, world_size=1)
    assert len(single_rank["predictions"]) == 11
    assert single_rank["schedule"][1] < 0.8
    for rank in ranks:
        assert_close({name: rank[name] for name in single_rank}, single_rank, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("batching", ["random", "tokens"])
def test_two_ranks_resume_exactly_in_second_epoch(ranks, batching):
    for rank in ranks:
        assert_identical(*rank[f"resume {batching}"])


def test_ranks_stay_synchronized_with_odd_batch_count_and_oracles(ranks):
    assert ranks[0]["token batches"] % 2 == 1
    assert_identical(*ranks)


def test_layerdrop_trains_with_activation_checkpointing(ranks):
    assert ranks[0]["steps with layerdrop"] == 6
    assert_identical(ranks[0]["layerdrop"], ranks[1]["layerdrop"])


def test_drop_last_drops_batch_that_only_one_rank_would_get(ranks):
    assert ranks[0]["steps under drop_last"] == 1


def test_signal_to_one_rank_stops_both_and_command_resumes(tmp_path):
    corpus = write_corpus(tmp_path / "corpus")
    settings = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 2}
    run, uninterrupted = (make_run_flags(corpus, tmp_path / name, **settings) for name in ("run", "uninterrupted"))
    assert run_on_two_ranks(SELF_SIGNALING_SCRIPT, "SIGTERM", "compute_loss", 8, *run, check=False).returncode != 0
    assert (tmp_path / "run" / "checkpoint-8" / "rng_state_1.pth").exists()
    for arguments in (run, uninterrupted):
        assert "in 2 process(es)" in run_on_two_ranks("run_translation.py", *arguments).stderr
    assert_identical(load_saved_weights(tmp_path / "run"), load_saved_weights(tmp_path / "uninterrupted"))
    translations = Translator.from_pretrained(tmp_path / "run", device="cpu")(
        (corpus / "test.de").read_text().splitlines()
    )
    assert (tmp_path / "run" / "generated_predictions.txt").read_text().splitlines() == translations
    assert read_results(tmp_path / "run")["predict_samples"] == 11


@pytest.mark.parametrize(
    ("name", "machines", "processes"), [("one_gpu", 1, 1), ("multi_gpu", 1, 4), ("multi_node", 2, 8)]
)
def test_accelerate_loads_bundled_configs(name, machines, processes):
    config = load_config_from_file(str(get_bundled_directory("training_args") / "accelerate" / f"{name}.yaml"))
    assert (config.num_machines, config.num_processes) == (machines, processes)
