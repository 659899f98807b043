"""Average the weights of checkpoints into an ordinary model, one tensor at a time."""

import logging
import math
import shutil
from pathlib import Path
from statistics import median

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from hf_mlo.data.training_record import merge_training_records
from hf_mlo.errors import RunError, UsageError
from hf_mlo.experiments.history import read_history
from hf_mlo.metrics.scores import LOWER_IS_BETTER
from hf_mlo.metrics.user_metric import LOWER_IS_BETTER_PREFIX
from hf_mlo.model_wrappers.loading import check_saved_model
from hf_mlo.model_wrappers.weight_checks import check_finite, read_tensors
from hf_mlo.pipeline.evaluation.results import read_results
from hf_mlo.pipeline.run_state.differences import find_differences, format_differences
from hf_mlo.pipeline.run_state.record_keys import STARTING_MODEL
from hf_mlo.pipeline.run_state.run_record import RunRecord
from hf_mlo.tokenization.files import SAVED_FILE_PATTERNS
from hf_mlo.training.checkpoints import find_corruption, list_checkpoints
from hf_mlo.utils.atomic_write import apply_default_mode, create_directory_atomically
from hf_mlo.utils.disk_full import convert_disk_full_errors
from hf_mlo.utils.filenames import MODEL_WEIGHTS, TERM_WEIGHTS, find_files
from hf_mlo.utils.manifest import MODEL_PATTERNS, verify_saved_model

logger = logging.getLogger(__name__)

_WEIGHT_PATTERNS = (*MODEL_WEIGHTS, *TERM_WEIGHTS)
_CONFIG_PATTERNS = ("config.json", "generation_config.json", "adapter_config.json", "*.safetensors.index.json", "*.py")
# Independently initialized weights have a cosine similarity near 0. Checkpoints of one run stay far above this value.
_MIN_COSINE_SIMILARITY = 0.1
_SAMPLE_SIZE = 4096
_SAVE_LIMIT_HINT = "A run retains at most --save_total_limit checkpoints (default: 2)."


def select_last_checkpoints(run_directory: Path, count: int) -> list[Path]:
    """Return the last `count` complete checkpoints in `run_directory`, sorted by step."""
    return _list_run_checkpoints(run_directory, count)[-count:]


def select_best_checkpoints(run_directory: Path, count: int, metric: str | None = None) -> list[Path]:
    """Return the `count` checkpoints with the best validation `metric`, sorted by step. The later one wins a tie."""
    checkpoints = _list_run_checkpoints(run_directory, count)
    metric = (metric or _get_default_metric(checkpoints[-1])).removeprefix("eval_")
    scores = _read_validation_scores(run_directory, metric)
    candidates = [path for path in checkpoints if path.name in scores]
    if len(candidates) < count:
        raise UsageError(
            f"Only {len(candidates)} checkpoint(s) in {run_directory} have a validation {metric}, but --best is "
            f"{count}. Choose another --metric, or use --last."
        )
    selected = sorted(candidates, key=lambda path: scores[path.name])[-count:]
    deleted_names = scores.keys() - {path.name for path in candidates}
    if better_count := sum(scores[name] > scores[selected[0].name] for name in deleted_names):
        logger.warning(
            f"{better_count} validation(s) with a better {metric} have no checkpoint in {run_directory}. "
            f"{_SAVE_LIMIT_HINT}"
        )
    return [path for path in checkpoints if path in selected]


def average_checkpoints(checkpoints: list[Path], output_directory: Path) -> None:
    """Atomically create `output_directory` with the mean weights of `checkpoints`.

    The config, tokenizer and generation config are copied from the last checkpoint. The training records are merged.
    """
    with create_directory_atomically(output_directory) as temporary_directory:
        _validate_checkpoints(checkpoints)
        last_checkpoint = checkpoints[-1]
        # Another program's trainer may have saved the tokenizer only with the final model, in the parent directory.
        has_tokenizer = bool(find_files(last_checkpoint, SAVED_FILE_PATTERNS))
        tokenizer_directory = last_checkpoint if has_tokenizer else last_checkpoint.parent
        try:
            with convert_disk_full_errors(output_directory):
                for weight_file in find_files(last_checkpoint, _WEIGHT_PATTERNS):
                    paths = [checkpoint / weight_file.name for checkpoint in checkpoints]
                    if all(path.is_file() for path in paths):
                        _average_files(paths, temporary_directory / weight_file.name)
                _copy_files(tokenizer_directory, SAVED_FILE_PATTERNS, temporary_directory)
                _copy_files(last_checkpoint, _CONFIG_PATTERNS, temporary_directory)
                merge_training_records(checkpoints, temporary_directory)
        except (OSError, SafetensorError) as error:
            raise RunError(f"Could not write {output_directory}: {error}") from error


def _get_default_metric(checkpoint: Path) -> str:
    """Return the translation metric that selected the run's best checkpoint, or else BLEU."""
    record = RunRecord.read(checkpoint)
    metric = record.settings["metric_for_best_model"] if record is not None and record.first_format > 1 else None
    return "bleu" if metric in (None, "loss", "eval_loss") else str(metric)


def _read_validation_scores(run_directory: Path, metric: str) -> dict[str, float]:
    """Return the first finite `metric` of each step, by checkpoint name, negated if lower is better."""
    is_negated = _is_lower_better(run_directory, metric)
    scores: dict[str, float] = {}
    for log_entry in read_history(run_directory):
        score = log_entry.get(f"eval_{metric}", math.nan)
        if math.isfinite(score):
            scores.setdefault(f"checkpoint-{log_entry['step']}", -score if is_negated else score)
    return scores


def _is_lower_better(run_directory: Path, metric: str) -> bool:
    # The direction of a user metric is recorded in its signature.
    signature = str(read_results(run_directory, "eval").get(f"eval_{metric}_signature"))
    return metric in (*LOWER_IS_BETTER, "loss") or signature.startswith(LOWER_IS_BETTER_PREFIX)


def _list_run_checkpoints(run_directory: Path, min_count: int) -> list[Path]:
    if min_count < 1:
        raise UsageError(f"The number of checkpoints must be at least 1; got {min_count}.")
    if not run_directory.is_dir():
        raise UsageError(f"{run_directory} is not a directory. Pass the `output_dir` of a run.")
    checkpoints = []
    for checkpoint in list_checkpoints(run_directory):
        if corruption := find_corruption(checkpoint, with_optimizer=False):
            logger.warning(f"Skipped {checkpoint}: {corruption}.")
        else:
            checkpoints.append(checkpoint)
    if len(checkpoints) < min_count:
        raise UsageError(
            f"{run_directory} has {len(checkpoints)} complete checkpoint(s), fewer than {min_count}. {_SAVE_LIMIT_HINT}"
        )
    return checkpoints


def _validate_checkpoints(checkpoints: list[Path]) -> None:
    """Raise `UsageError` if one of `checkpoints` is corrupt, or if their mean would not be a trained model."""
    *other_checkpoints, last_checkpoint = checkpoints
    for checkpoint in checkpoints:
        for path in find_files(checkpoint, _WEIGHT_PATTERNS):
            check_finite(path, read_tensors(path)[0].items())
        verify_saved_model(checkpoint, MODEL_PATTERNS)
    last_shapes = _read_shapes(last_checkpoint)
    check_saved_model(last_checkpoint)
    for checkpoint in other_checkpoints:
        subject = f"{checkpoint} and {last_checkpoint}"
        if _read_shapes(checkpoint) != last_shapes:
            raise UsageError(f"{subject} have weights of different names or sizes. Average the checkpoints of one run.")
        if _read_vocabulary_files(checkpoint) != _read_vocabulary_files(last_checkpoint):
            raise UsageError(f"{subject} have different tokenizers. Average the checkpoints of one run.")
        if reason := _describe_independence(checkpoint, last_checkpoint):
            raise UsageError(
                f"{subject} {reason}, so their mean would translate badly. Average the checkpoints of one run, or "
                "fine-tunes of one model. `hf-mlo translate` combines independent models as an ensemble."
            )


def _describe_independence(first: Path, second: Path) -> str | None:
    """Return the evidence that two models were trained independently, or None if they share trained weights."""
    first_record, second_record = RunRecord.read(first), RunRecord.read(second)
    if first_record and second_record:
        starting_models = {record.identity[STARTING_MODEL] for record in (first_record, second_record)}
        differences = find_differences(first_record.identity, second_record.identity)
        if starting_models == {None} and differences:
            return f"were trained from scratch in different runs ({format_differences(differences)})"
        is_same_run = not differences and first_record.settings == second_record.settings
        if is_same_run or (len(starting_models) == 1 and None not in starting_models):
            return None
    elif _is_checkpoint(first) and _is_checkpoint(second) and first.resolve().parent == second.resolve().parent:
        return None
    first_samples, second_samples = _sample_weights(first), _sample_weights(second)
    similarities = [
        float(torch.cosine_similarity(sample, second_samples[name], dim=0)) for name, sample in first_samples.items()
    ]
    if similarities and median(similarities) < _MIN_COSINE_SIMILARITY:
        return "have unrelated weights, as runs with different seeds do"
    return None


def _is_checkpoint(directory: Path) -> bool:
    return directory.resolve().name.startswith("checkpoint-")


def _sample_weights(checkpoint: Path) -> dict[str, torch.Tensor]:
    """Return a strided sample of each weight matrix of the model."""
    return {
        name: tensor.flatten()[:: tensor.numel() // _SAMPLE_SIZE + 1].to(torch.float64, copy=True)
        for path in find_files(checkpoint, MODEL_WEIGHTS)
        for name, tensor in read_tensors(path)[0].items()
        if tensor.is_floating_point() and tensor.dim() > 1
    }


def _read_vocabulary_files(checkpoint: Path) -> list[bytes]:
    paths = [path for path in find_files(checkpoint, SAVED_FILE_PATTERNS) if path.suffix != ".py"]
    return [path.read_bytes() for path in paths if path.name == "tokenizer.json" or "vocab" in path.name]


def _read_shapes(checkpoint: Path) -> dict[str, dict[str, torch.Size]]:
    """Return the shape of each model weight, by file name and tensor name."""
    shapes = {path.name: _get_shapes(read_tensors(path)[0]) for path in find_files(checkpoint, MODEL_WEIGHTS)}
    if not shapes:
        raise UsageError(f"{checkpoint} contains no weights in safetensors files. Pass a checkpoint directory.")
    return shapes


def _get_shapes(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def _average_files(paths: list[Path], output_path: Path) -> None:
    tensors, metadata = read_tensors(paths[-1])
    inputs = [read_tensors(path)[0] for path in paths]
    for path, input_tensors in zip(paths, inputs, strict=True):
        if _get_shapes(input_tensors) != _get_shapes(tensors):
            raise UsageError(f"{path} and {paths[-1]} have weights of different names or sizes. Exclude one of them.")
    for name, tensor in tensors.items():
        if tensor.is_floating_point():  # Counters and index tables keep the last checkpoint's values.
            total = torch.zeros_like(tensor, dtype=torch.float64)
            for input_tensors in inputs:
                total += input_tensors[name]
            tensors[name] = (total / len(inputs)).to(tensor.dtype)
    save_file(tensors, output_path, metadata=metadata or None)
    apply_default_mode(output_path)


def _copy_files(source_directory: Path, patterns: tuple[str, ...], target_directory: Path) -> None:
    for source_path in find_files(source_directory, patterns):
        target_path = target_directory / source_path.relative_to(source_directory)
        target_path.parent.mkdir(exist_ok=True)
        shutil.copyfile(source_path, target_path)
