"""The parts of device_check.py. Each appends the rows of a table to a file: `device_parts.py PART FILE DEVICE SIZE`."""

import copy
import gc
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from safetensors.torch import load_file
from speed_cases import NO_TERMS, make_random_pairs, make_trainer, measure_training
from timing import WARM_UP_STEPS
from torch import Tensor
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel

from hf_mlo import MLOTrainingArguments
from hf_mlo.config.recipes import read_recipe
from hf_mlo.data.batching import PairCollator
from hf_mlo.losses.registry import create_run_terms
from hf_mlo.model_wrappers.factory import create_model
from hf_mlo.models.cpu_kernels import disable_fast_paths
from hf_mlo.training.arguments import SENTENCE_OBJECTIVES
from hf_mlo.training.training_objective import TrainingObjective

type Rows = Iterator[dict[str, Any]]

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
MODEL_TYPE_BY_RECIPE = {"quickstart": "rnnsearch", "quickstart_transformer": "marian"} | {
    f"quickstart_{name}": name for name in ("lstm", "dtmt", "evolved_transformer")
}
# Each term is added to cross-entropy, with a weight large enough to affect the gradient.
TERM_FLAGS: dict[str, dict[str, Any]] = {
    "cross-entropy": {"label_smoothing_factor": 0.1},
    "word": {"word_loss_weight": 20, "gumbel_temperature": 0.5},
    **{form: {"sentence_loss_weight": 600, "sentence_objective": form} for form in SENTENCE_OBJECTIVES},
    "concept": {"concept_loss_weight": 1},
}
# cuDNN computes float32 as TF32, which has the precision of float16.
TOLERANCES = {torch.float32: 0.02, torch.bfloat16: 0.25, torch.float16: 0.06}
# These terms select tokens, and rounding may change the selection, so their errors only need to be finite.
DISCONTINUOUS_TERMS = ("greedy", "paper", "risk")
NLLB_600M_SIZES = {"vocab_size": 256_206, "d_model": 1024, "encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 12), ("ffn_dim", 4096), ("attention_heads", 16))
}
MIN_QUICKSTART_BLEU = 85


def run_gpu_tests(device: str, is_tiny: bool) -> Rows:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", "--tb", "line"]
    test_files = sorted(REPOSITORY_ROOT.glob("tests/**/test_*.py"))
    gpu_test_files = [path for path in test_files if "mark.gpu" in path.read_text(encoding="utf-8")]
    process = subprocess.run([*command, *gpu_test_files], cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    print(process.stdout, process.stderr)
    yield {"outcome": process.stdout.strip().rpartition("\n")[2], "result": _format_result(process.returncode == 0)}


def compare_gradients(device: str, is_tiny: bool) -> Rows:
    """Compare each term's loss and gradient on `device` with the reference implementation on the CPU."""
    pairs = make_random_pairs(2 if is_tiny else 6, length=8, vocab_size=40)
    # Each pair is one token shorter than the previous, so that the batch has padding.
    batch = PairCollator(0)([{key: ids[index:] for key, ids in pair.items()} for index, pair in enumerate(pairs)])
    vocabulary_fields = {"vocab_size": 40, "pad_token_id": 0, "eos_token_id": 2, "decoder_start_token_id": 1}
    for recipe, model_type in MODEL_TYPE_BY_RECIPE.items():
        torch.manual_seed(0)
        config = AutoConfig.for_model(model_type, **vocabulary_fields, **read_recipe(recipe)["config_overrides"])
        config.update({name: 0.0 for name in config.to_dict() if name.endswith("dropout")})
        model = create_model(config)
        for term_name, flags in TERM_FLAGS.items():
            settings: dict[str, Any] = NO_TERMS | flags
            args = MLOTrainingArguments("run", use_cpu=True, **settings)
            with disable_fast_paths():
                expected = _compute_loss_and_gradient(model, args, batch, "cpu", torch.float32)
            row, passed = {"network": model_type, "term": term_name}, True
            for dtype, tolerance in TOLERANCES.items():
                actual = _compute_loss_and_gradient(model, args, batch, device, dtype)
                errors = list(map(_compute_relative_error, actual, expected))
                row[str(dtype).removeprefix("torch.")] = ", ".join(f"{error:.0e}" for error in errors)
                max_error = torch.inf if term_name in DISCONTINUOUS_TERMS else tolerance
                passed &= all(error < max_error for error in errors)
            yield row | {"result": _format_result(passed)}


def _compute_loss_and_gradient(
    model: PreTrainedModel, args: MLOTrainingArguments, batch: Mapping[str, Tensor], device: str, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Return the value of the last active term, and the flattened gradient of the total loss."""
    terms = [term for term in create_run_terms(args) if term.weight]
    objective = TrainingObjective(copy.deepcopy(model).to(device), terms, args, None).train()
    inputs = objective.wrapper.add_decoder_inputs({name: value.to(device) for name, value in batch.items()})
    step = objective.wrapper.head.build_layout(inputs["labels"]), objective.get_marker_ids()
    with torch.autocast(device, dtype, enabled=dtype != torch.float32):
        sums = objective(**inputs, term_names=tuple(term.name for term in terms), step=step)
    weights = [weight for weight in objective.parameters() if weight.requires_grad]
    gradients = torch.autograd.grad(sums["loss"], weights, materialize_grads=True)
    return sums[terms[-1].name].detach().cpu(), torch.cat([gradient.flatten() for gradient in gradients]).cpu()


def _compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())


def check_resume(device: str, is_tiny: bool) -> Rows:
    """Kill the quick start at its first checkpoint, resume it, and compare it with an uninterrupted run.

    On a CPU the weights must be identical. GPU kernels are not deterministic, so there both runs must score well.
    """
    flags = ["--use_cpu", str(device == "cpu"), "--disable_tqdm", "true"]
    if is_tiny:
        flags += ["--max_train_samples", "96", "--max_eval_samples", "4", "--max_predict_samples", "4"]
    command = [sys.executable, "-m", "hf_mlo", "train", "quickstart", *flags, "--output_dir"]
    uninterrupted_directory, resumed_directory = directories = Path("uninterrupted"), Path("resumed")
    with subprocess.Popen([*command, uninterrupted_directory]) as uninterrupted:
        with subprocess.Popen([*command, resumed_directory]) as killed:
            while killed.poll() is None and not any(resumed_directory.glob("checkpoint-*/saved_files.json")):
                time.sleep(0.01)
            killed.kill()
        resumed = subprocess.run([*command, resumed_directory], stderr=subprocess.PIPE, text=True)
    print(resumed.stderr)
    if uninterrupted.returncode or resumed.returncode:
        raise SystemExit(f"The runs exited with status {uninterrupted.returncode} and {resumed.returncode}.")
    expected, actual = (load_file(directory / "model.safetensors") for directory in directories)
    max_difference = max(float((actual[name] - expected[name]).abs().max()) for name in expected)
    scores = [json.loads((directory / "all_results.json").read_text())["predict_bleu"] for directory in directories]
    runs_agree = max_difference == 0 if device == "cpu" else is_tiny or min(scores) > MIN_QUICKSTART_BLEU
    yield {
        "BLEU uninterrupted": f"{scores[0]:.2f}",
        "BLEU resumed": f"{scores[1]:.2f}",
        "largest weight difference": f"{max_difference:g}",
        "result": _format_result(runs_agree and "Resuming from" in resumed.stderr),
    }


def measure_speed(device: str, is_tiny: bool) -> Rows:
    """Time `Seq2SeqTrainer` with cross-entropy and `MLOTrainer` with MLO. The slow, compiled cases come last."""
    gru_sizes = {"vocab_size": 8000, **read_recipe("speed_reference")["config_overrides"]}
    models = {"GRU": ("rnnsearch", gru_sizes, 60), "NLLB-600M's shape": ("m2m_100", NLLB_600M_SIZES, 64)}
    steps, length = (1, 3) if is_tiny else (10, 24)
    use_bf16 = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    for is_compiled in (False, True):
        for title, (model_type, sizes, batch_size) in models.items():
            if is_tiny:
                sizes = {name: min(size, 1 if name.endswith("layers") else 16) for name, size in sizes.items()}
            settings: dict[str, Any] = {"per_device_train_batch_size": batch_size, "bf16": use_bf16}
            settings["train_sampling_strategy"] = "sequential"
            if is_compiled:  # On a CPU, Inductor would need a C++ compiler.
                settings["torch_compile_backend"] = "eager" if device == "cpu" else "inductor"
            # Every step has the same batch, so that no timed step compiles a new shape.
            pairs = make_random_pairs(batch_size, length, sizes["vocab_size"]).repeat(WARM_UP_STEPS + steps)
            config = AutoConfig.for_model(model_type, pad_token_id=0, **sizes)
            upstream_seconds, upstream_mb = _measure_step(config, pairs, steps, device, settings, is_upstream=True)
            mlo_seconds, mlo_mb = _measure_step(config, pairs, steps, device, settings, is_upstream=False)
            row = {
                "model": title,
                "tokens": batch_size * length,
                "precision": "bf16" if use_bf16 else "float32",
                "compiled": "yes" if is_compiled else "no",
                "Seq2SeqTrainer ms": f"{1000 * upstream_seconds:.1f}",
                "with MLO ms": f"{1000 * mlo_seconds:.1f}",
                "ratio": f"{mlo_seconds / upstream_seconds:.2f}",
            }
            if device == "cuda":
                row |= {"Seq2SeqTrainer MB": f"{upstream_mb:,.0f}", "with MLO MB": f"{mlo_mb:,.0f}"}
            yield row


def _measure_step(
    config: PreTrainedConfig, pairs: Dataset, steps: int, device: str, settings: dict[str, Any], *, is_upstream: bool
) -> tuple[float, float]:
    """Return the seconds per step, and the GPU's peak memory in megabytes (0 on a CPU)."""
    torch.compiler.reset()
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    with torch.device(device):
        model = create_model(config)
    trainer = make_trainer(model, pairs, is_upstream, WARM_UP_STEPS + steps, device, **settings)
    step_seconds = measure_training(trainer, steps)["step_seconds"]
    return step_seconds, torch.cuda.max_memory_allocated() / 1e6 if device == "cuda" else 0


def _format_result(passed: bool) -> str:
    return "passed" if passed else "FAILED"


PARTS: dict[str, Callable[[str, bool], Rows]] = {
    "tests": run_gpu_tests,
    "compare": compare_gradients,
    "resume": check_resume,
    "speed": measure_speed,
}


def main(part: str, rows_path: str, device: str, size: str) -> None:
    for row in PARTS[part](device, size == "tiny"):
        with Path(rows_path).open("a") as rows_file:  # Reopened for each row, so that a timeout loses none.
            print(json.dumps(row), file=rows_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
