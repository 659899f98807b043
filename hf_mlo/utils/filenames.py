"""Names of the files in a saved model or checkpoint that several subpackages use."""

from pathlib import Path

STATE_FILE = "trainer_state.json"
RECORD_FILE = "run_record.json"
TRAINING_RECORD_FILE = "training_hashes.npz"
ADAPTER_WEIGHTS_FILE = "adapter_model.safetensors"
MODEL_WEIGHTS = ("model*.safetensors", ADAPTER_WEIGHTS_FILE)
EQUALIZER_FILE = "equalizer.safetensors"
# Training-only weights. Each loss term has a separate file, so that the model stays an ordinary Hugging Face model.
TERM_FILE = "term-{}.safetensors"
TERM_WEIGHTS = (EQUALIZER_FILE, TERM_FILE.format("*"))
# Templates for `format_test_set_filename`.
PREDICTIONS_FILE = "generated_predictions{}.txt"
BASELINE_PREDICTIONS_FILE = "before_predictions{}.txt"
BASELINE_KEYS_FILE = "before_predictions.json"
SCORE_DELTAS_FILE = "before_and_after.json"
EXPORT_FILE = "ctranslate2_export.json"


def format_test_set_filename(template: str, test_set_name: str) -> str:
    """Fill `template` with `test_set_name`, which may be empty if a run has only one test set."""
    return template.format(f"_{test_set_name}" if test_set_name else "")


def is_export(directory: Path) -> bool:
    """Return True if `directory` holds a model exported for CTranslate2."""
    return (directory / EXPORT_FILE).is_file()


def find_files(directory: Path, patterns: tuple[str, ...]) -> list[Path]:
    """Return the paths in `directory` that match the glob `patterns`, ordered by pattern and then by name."""
    return [path for pattern in patterns for path in sorted(directory.glob(pattern))]
