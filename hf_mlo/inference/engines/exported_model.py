"""The output of `hf-mlo export`: CTranslate2's files and our metadata. This module must not import torch."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from hf_mlo.errors import UsageError
from hf_mlo.utils.filenames import EXPORT_FILE
from hf_mlo.utils.format_version import check_format_version
from hf_mlo.utils.optional_imports import import_extra

if TYPE_CHECKING:
    import torch

FORMAT_VERSION = 1
# One decoding step is too small to use more threads, so additional cores process additional batches.
_THREADS_PER_BATCH = 4


@dataclass(frozen=True)
class SearchSettings:
    """The fields of `GenerationConfig` that CTranslate2 supports. They are saved by name in `EXPORT_FILE`."""

    max_length: int
    decoder_start_token_id: int
    eos_token_id: int | list[int]
    num_beams: int = 1
    length_penalty: float = 1.0
    min_length: int = 0
    min_new_tokens: int = 0
    forced_bos_token_id: int | None = None
    forced_eos_token_id: int | None = None
    bad_words_ids: list[list[int]] | None = None
    suppress_tokens: list[int] | None = None
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0


def import_ctranslate2(purpose: str) -> ModuleType:
    return import_extra("ctranslate2", "export", purpose)


def save_export_metadata(directory: Path, search_settings: SearchSettings, **config_fields: Any) -> None:
    """Write `EXPORT_FILE`. `config_fields` are the fields of the original model's config that translation needs."""
    metadata = {"format_version": FORMAT_VERSION, "config": config_fields, "search": asdict(search_settings)}
    (directory / EXPORT_FILE).write_text(json.dumps(metadata, indent=2) + "\n", encoding="utf-8")


class ExportedModel:
    """A loaded export. Like a Transformers model, it has a `config` and a `generation_config`.

    Attributes:
        translator: The `ctranslate2.Translator`.
        source_tokens, target_tokens: The token string for each id, since CTranslate2 takes and returns strings.
        has_start_token: False if the start token is a language tag, which each call must then pass as a prefix.
    """

    def __init__(
        self, directory: Path, device: "str | torch.device | None" = None, dtype: "str | torch.dtype | None" = None
    ) -> None:
        ctranslate2 = import_ctranslate2(f"Translating with the export {directory}")
        try:
            metadata = _read_json(directory / EXPORT_FILE)
            check_format_version(metadata["format_version"], FORMAT_VERSION, directory / EXPORT_FILE)
            self.max_positions: int | None = metadata["config"]["max_position_embeddings"]
            self.config = SimpleNamespace(**metadata["config"])
            self.generation_config = SearchSettings(**metadata["search"])
            self.has_start_token = _read_json(directory / "config.json")["decoder_start_token"] is not None
            self.source_tokens, self.target_tokens = _read_vocabularies(directory)
        except UsageError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"The export {directory} is corrupt ({error!r}). Copy it or export it again.") from error
        device_type, _, device_index = str(device or "auto").partition(":")
        uses_gpu = device_type != "cpu" and ctranslate2.get_cuda_device_count() > 0
        try:
            self.translator = ctranslate2.Translator(
                str(directory),
                device_type,
                device_index=int(device_index or 0),
                compute_type="default" if dtype in (None, "auto") else str(dtype).removeprefix("torch."),
                **({} if uses_gpu else _choose_thread_counts()),
            )
        except (RuntimeError, ValueError, TypeError) as error:
            raise UsageError(
                f"The export {directory} cannot be loaded ({error}). Check `device` and `dtype`, or export it again."
            ) from error


def _read_vocabularies(directory: Path) -> tuple[list[str], list[str]]:
    if (shared_path := directory / "shared_vocabulary.json").exists():
        tokens = _read_json(shared_path)
        return tokens, tokens
    return _read_json(directory / "source_vocabulary.json"), _read_json(directory / "target_vocabulary.json")


def _read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def _choose_thread_counts() -> dict[str, int]:
    """Divide the available cores, or OMP_NUM_THREADS of them, among parallel batches."""
    thread_limit = os.environ.get("OMP_NUM_THREADS", "")
    available_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    thread_count = (int(thread_limit) if thread_limit.isdecimal() else available_cores) or 1
    parallel_batches = min(thread_count, max(2, thread_count // _THREADS_PER_BATCH))
    return {"inter_threads": parallel_batches, "intra_threads": thread_count // parallel_batches}
