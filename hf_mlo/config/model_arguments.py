"""The flags that choose the model."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hf_mlo.config.architectures import ARCHITECTURES
from hf_mlo.config.recipes import parse_mapping
from hf_mlo.errors import UsageError
from hf_mlo.utils.options import option


def get_location_kwargs(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments that locate the model's files, from flags that are not yet resolved."""
    return {
        "revision": values.get("model_revision"),
        "cache_dir": values.get("cache_dir"),
        "token": values.get("token"),
    }


@dataclass(frozen=True)
class ModelArguments:
    model_name_or_path: str | None = option(None, "A saved model to start from: a directory, or a name on the Hub.")
    architecture: str | None = option(None, "An architecture to train from scratch.", choices=tuple(ARCHITECTURES))
    config_name: str | None = option(None, "A config to use instead of the one saved with the model.")
    config_overrides: str | dict | None = option(None, "Config fields to change, such as hidden_size=256,dropout=0.3.")
    word_vectors: str | None = option(
        None, "word2vec embeddings for a new model: `corpus` trains them; else FILE, a path with {lang}, or FILE,FILE."
    )
    freeze_word_vectors: bool = option(False, "Never train the embeddings. This is saved in the model's config.")
    cache_dir: str | None = option(None, "The directory for downloads and prepared corpora.")
    model_revision: str = option("main", "A branch, tag or commit of the model on the Hub.")
    token: str | None = option(None, "A Hub token to use instead of the one that you logged in with.")
    trust_remote_code: bool = option(False, "Run code that comes with the model. Our architectures never need this.")

    def __post_init__(self) -> None:
        if self.architecture is not None and self.architecture not in ARCHITECTURES:
            raise UsageError(f"`architecture` must be one of {', '.join(ARCHITECTURES)}; got {self.architecture!r}.")
        if self.architecture and (self.model_name_or_path or self.config_name):
            raise UsageError(
                "`architecture` starts from scratch, so it cannot be combined with `model_name_or_path` or "
                "`config_name`."
            )
        if self.architecture and self.freeze_word_vectors and not self.word_vectors:
            raise UsageError("`freeze_word_vectors` would freeze random embeddings. Add `--word_vectors corpus`.")

    @property
    def overrides(self) -> dict[str, Any]:
        """The config fields to change: `config_overrides`, and the field that `freeze_word_vectors` sets."""
        implied_overrides = {"freeze_embeddings": True} if self.freeze_word_vectors else {}
        return implied_overrides | parse_mapping(self.config_overrides)

    @property
    def hub_kwargs(self) -> dict[str, Any]:
        """The keyword arguments for `from_pretrained`."""
        return {
            "revision": self.model_revision,
            "cache_dir": self.cache_dir,
            "token": self.token,
            "trust_remote_code": self.trust_remote_code,
        }

    def resolve_word_vector_files(self, source_lang: str, target_lang: str) -> tuple[str | None, str | None]:
        """Return the vector files of the source and the target. None means that the vectors are trained."""
        value = str(self.word_vectors)
        paths = [value] if os.path.lexists(value) else value.split(",")
        if len(paths) > 2 or not all(paths):
            raise UsageError(f"`word_vectors` is corpus, FILE, a path with {{lang}}, or FILE,FILE; got {value!r}.")
        source_file, target_file = (
            None if path == "corpus" else path.replace("{lang}", language)
            for path, language in ((paths[0], source_lang), (paths[-1], target_lang))
        )
        return source_file, target_file
