"""Identify the local model, tokenizer, configs and word vectors of a run by their content, not by their paths."""

import json
from contextlib import suppress
from pathlib import Path

from hf_mlo.config.model_arguments import ModelArguments
from hf_mlo.experiments.run_flags import FlagValues, compute_digest, compute_run_key
from hf_mlo.tokenization.files import SAVED_FILE_PATTERNS
from hf_mlo.utils.checksums import get_cached_checksum
from hf_mlo.utils.filenames import MODEL_WEIGHTS, TERM_WEIGHTS, find_files

_ADAPTER_CONFIG_FILE = "adapter_config.json"
_WEIGHT_PATTERNS = (*MODEL_WEIGHTS, *TERM_WEIGHTS, "pytorch_model*.bin", "adapter_model.bin")
# For each flag that may name a local directory, the files in it that a run reads. The patterns are part of run keys.
_PATTERNS_BY_FLAG = {
    "model_name_or_path": (
        *_WEIGHT_PATTERNS,
        *("config.json", "generation_config.json", _ADAPTER_CONFIG_FILE),
        *SAVED_FILE_PATTERNS,
    ),
    "tokenizer_name": SAVED_FILE_PATTERNS,
    "config_name": ("config.json",),
    "generation_config": ("generation_config.json",),
}


def compute_content_key(values: FlagValues, corpus_digest: str) -> str:
    """Return the run key of `values`. Moving a local input preserves it, and modifying one changes it."""
    return compute_run_key(values | compute_input_digests(values), corpus_digest)


def compute_input_digests(values: FlagValues) -> dict[str, str]:
    """Return the digest of each local input in `values`, by flag name. A name on the Hub has none."""
    digests = {
        flag: _compute_path_digest(Path(name), patterns)
        for flag, patterns in _PATTERNS_BY_FLAG.items()
        if isinstance(name := values.get(flag), str) and name and Path(name).exists()
    }
    if (base_name := _read_base_name(values)) and Path(base_name).exists():
        digests["model_name_or_path"] += _compute_path_digest(Path(base_name), _PATTERNS_BY_FLAG["model_name_or_path"])
    if values.get("word_vectors") and values.get("architecture"):
        args = ModelArguments(word_vectors=values["word_vectors"])
        names = args.resolve_word_vector_files(str(values.get("source_lang")), str(values.get("target_lang")))
        if any(names):
            digests["word_vectors"] = compute_digest([name and _compute_path_digest(Path(name), ()) for name in names])
    return digests


def _compute_path_digest(path: Path, patterns: tuple[str, ...]) -> str:
    """Return the digest of the file `path`, or of the files that match `patterns` in the directory `path`."""
    if path.is_file():
        return get_cached_checksum(path)
    files = filter(Path.is_file, find_files(path, patterns))
    return compute_digest({file.relative_to(path).as_posix(): get_cached_checksum(file) for file in files})


def _read_base_name(values: FlagValues) -> str | None:
    """Return the name of the base model, if the starting model is a local adapter."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        config_path = Path(values["model_name_or_path"], _ADAPTER_CONFIG_FILE)
        return json.loads(config_path.read_bytes())["base_model_name_or_path"]
    return None
