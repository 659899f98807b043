"""Saving and loading the files of a `TokenizerPair`, which are stored next to a model's."""

from __future__ import annotations

__lazy_modules__ = ["transformers"]

import json
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import transformers

from hf_mlo.errors import UsageError
from hf_mlo.tokenization.preprocessing import PreprocessingSteps, TruecaseModel
from hf_mlo.utils.format_version import check_format_version

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

FORMAT_VERSION = 3
_FORMAT_1_FIELDS = (
    *("source_lang", "target_lang", "source_prefix", "forced_bos_token", "separate_vocabularies", "steps", "spellings"),
    *("moses_tokenize", "casing", "segment_chinese"),
)
SETTINGS_FILE = "translation.json"
TRUECASE_FILE = "truecase.json"
TARGET_TOKENIZER_DIRECTORY = "target_tokenizer"
# A key of tokenizer_config.json, by which a copy of the model that lacks SETTINGS_FILE is detected.
_NEEDS_SETTINGS_KEY = "needs_translation_json"
_TWO_VOCABULARY_CLASS = "TwoVocabularyTokenizer"
_TWO_VOCABULARY_MODULE = Path(__file__).with_name("tokenization_two_vocabularies.py")
_TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "vocab.json",
    "vocab.txt",
    "target_vocab.json",
    "merges.txt",
    "source.spm",
    "target.spm",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
)
SAVED_FILE_PATTERNS = (
    SETTINGS_FILE,
    TRUECASE_FILE,
    _TWO_VOCABULARY_MODULE.name,
    *_TOKENIZER_FILES,
    *(f"{TARGET_TOKENIZER_DIRECTORY}/{name}" for name in _TOKENIZER_FILES),
)
_DOWNLOAD_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


@dataclass(frozen=True)
class TokenizerSettings:
    """The settings saved with the tokenizers. The defaults describe a model that another program saved.

    The field names are stored and hashed, so they must not change.

    Attributes:
        spellings: The truecasing model of each language, by its primary code.
        direction_prefixes: For a model trained in several directions, the prefix by source and then target language.
    """

    source_lang: str | None = None
    target_lang: str | None = None
    source_prefix: str | None = None
    forced_bos_token: str | None = None
    separate_vocabularies: bool = False
    steps: PreprocessingSteps = field(default_factory=PreprocessingSteps)
    spellings: dict[str, TruecaseModel] = field(default_factory=dict)
    keep_placeholders: bool = False
    direction_prefixes: dict[str, dict[str, str]] = field(default_factory=dict)


def serialize_settings(settings: TokenizerSettings | PreprocessingSteps) -> dict[str, Any]:
    """Return the fields of `settings` as they are saved and hashed.

    A field newer than format 1 is included only if it differs from its default, so that adding a field changes no
    fingerprint and unfinished runs still resume. Its default must therefore leave tokenization unchanged.
    """
    defaults = type(settings)()
    return {
        name: serialize_settings(value) if isinstance(value, PreprocessingSteps) else value
        for name, value in vars(settings).items()
        if name in _FORMAT_1_FIELDS or value != getattr(defaults, name)
    }


def save_tokenizers(
    directory: Path,
    tokenizer: PreTrainedTokenizerBase,
    target_tokenizer: PreTrainedTokenizerBase | None,
    settings: TokenizerSettings,
) -> None:
    """Save the tokenizers and `settings`. `target_tokenizer` is used only with `settings.separate_vocabularies`."""
    directory.mkdir(parents=True, exist_ok=True)
    extra_config: dict[str, Any] = {}
    if settings.separate_vocabularies or settings.steps != PreprocessingSteps():
        extra_config[_NEEDS_SETTINGS_KEY] = True
    if settings.separate_vocabularies:
        assert target_tokenizer is not None
        _save_tokenizer(target_tokenizer, directory / TARGET_TOKENIZER_DIRECTORY, {})
        # This remote code makes both vocabularies available through `AutoTokenizer`.
        shutil.copyfile(_TWO_VOCABULARY_MODULE, directory / _TWO_VOCABULARY_MODULE.name)
        extra_config["tokenizer_class"] = _TWO_VOCABULARY_CLASS
        extra_config["auto_map"] = {"AutoTokenizer": [None, f"{_TWO_VOCABULARY_MODULE.stem}.{_TWO_VOCABULARY_CLASS}"]}
    else:
        (directory / _TWO_VOCABULARY_MODULE.name).unlink(missing_ok=True)
    _save_tokenizer(tokenizer, directory, extra_config)
    save_settings(directory, settings)


def needs_settings(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Return True if `tokenizer` was saved with preprocessing or a second vocabulary, which SETTINGS_FILE describes."""
    return bool(tokenizer.init_kwargs.get(_NEEDS_SETTINGS_KEY))


def save_settings(directory: Path, settings: TokenizerSettings) -> None:
    fields = serialize_settings(settings)
    truecase_models = fields.pop("spellings")
    if settings.steps.casing == "truecase":
        _write_json(directory / TRUECASE_FILE, truecase_models, indent=None)
    version = FORMAT_VERSION if settings.direction_prefixes else 2  # Version 3 adds only that field.
    _write_json(directory / SETTINGS_FILE, {"format_version": version, **fields})


def load_tokenizers(
    path_or_repo: str, **hub_kwargs: Any
) -> tuple[PreTrainedTokenizerBase, PreTrainedTokenizerBase | None, TokenizerSettings]:
    """Return the tokenizer, the separate target tokenizer or None, and the settings."""
    tokenizer = load_tokenizer(path_or_repo, **hub_kwargs)
    settings = read_settings(path_or_repo, hub_kwargs)
    if settings is None:
        if needs_settings(tokenizer):
            cause = "it is missing, and the model needs the preprocessing that it describes"
            raise _make_read_error(path_or_repo, SETTINGS_FILE, cause)
        settings = TokenizerSettings()
    if not settings.separate_vocabularies:
        return tokenizer, None, settings
    target_directory = "/".join(filter(None, [hub_kwargs.get("subfolder"), TARGET_TOKENIZER_DIRECTORY]))
    return tokenizer, load_tokenizer(path_or_repo, **{**hub_kwargs, "subfolder": target_directory}), settings


def load_tokenizer(path_or_repo: str, **hub_kwargs: Any) -> PreTrainedTokenizerBase:
    """Like `AutoTokenizer.from_pretrained`, but it never prompts, and it reports failures as `UsageError`."""
    # If this is None, Transformers prompts on standard input.
    hub_kwargs["trust_remote_code"] = bool(hub_kwargs.get("trust_remote_code"))
    directory = Path(path_or_repo, hub_kwargs.get("subfolder") or "")
    # Given only a config, Transformers would create a tokenizer with an empty vocabulary.
    if Path(path_or_repo).is_dir() and not any((directory / filename).exists() for filename in _TOKENIZER_FILES):
        raise UsageError(f"{directory} holds no tokenizer. Copy the model's tokenizer files there.")
    try:
        config = _read_json(path_or_repo, "tokenizer_config.json", hub_kwargs) or {}
        class_name = config.get("tokenizer_class") or ""
        if class_name == _TWO_VOCABULARY_CLASS:
            # `TokenizerPair` loads the two vocabularies separately, so it needs no remote code.
            return transformers.PreTrainedTokenizerFast.from_pretrained(path_or_repo, **hub_kwargs)
        model_type = (_read_json(path_or_repo, "config.json", hub_kwargs) or {}).get("model_type")
        if not (model_type or "auto_map" in config) and hasattr(transformers, class_name):
            # An export has no model config. `AutoTokenizer` would choose the same class, but it imports torch.
            return getattr(transformers, class_name).from_pretrained(path_or_repo, **hub_kwargs)
        if model_type and model_type not in transformers.CONFIG_MAPPING and not hub_kwargs["trust_remote_code"]:
            # Otherwise Transformers warns about the model's type, although no model is being loaded.
            hub_kwargs["config"] = transformers.PreTrainedConfig()
        return transformers.AutoTokenizer.from_pretrained(path_or_repo, **hub_kwargs)
    except ImportError as error:
        raise UsageError(
            f"The tokenizer of {path_or_repo} needs a package that is not installed. For Marian and M2M100, run "
            f'`pip install ".[sentencepiece]"` in your clone of hf-mlo. ({" ".join(str(error).split())})'
        ) from error
    except (OSError, ValueError) as error:
        raise UsageError(
            f"No tokenizer could be loaded from {path_or_repo!r}. Give a model's directory, or its name on the Hub. "
            f"({error})"
        ) from error


def read_config(path_or_repo: str, **hub_kwargs: Any) -> SimpleNamespace:
    """Return the fields of the model's config.json, or no fields if it has none."""
    return SimpleNamespace(**_read_json(path_or_repo, "config.json", hub_kwargs) or {})


def _save_tokenizer(tokenizer: PreTrainedTokenizerBase, directory: Path, extra_config: dict[str, Any]) -> None:
    tokenizer.save_pretrained(directory)
    # Some tokenizers, such as Marian's, record the local paths that they were loaded from.
    config_path = directory / "tokenizer_config.json"
    config = json.loads(config_path.read_text(encoding="utf-8"))
    for key in (*tokenizer.vocab_files_names, "tokenizer_file", "special_tokens_map_file", "name_or_path"):
        config.pop(key, None)
    _write_json(config_path, config | extra_config)


def read_settings(path_or_repo: str, hub_kwargs: dict[str, Any]) -> TokenizerSettings | None:
    """Return the model's saved settings, or None if it has no SETTINGS_FILE."""
    fields = _read_json(path_or_repo, SETTINGS_FILE, hub_kwargs)
    if fields is None:
        return None
    version = fields.pop("format_version", None)
    if isinstance(version, int):
        check_format_version(version, FORMAT_VERSION, f"{SETTINGS_FILE} in {path_or_repo}")
    try:
        settings = TokenizerSettings(**{**fields, "steps": PreprocessingSteps(**fields["steps"])})
    except (KeyError, TypeError) as error:
        raise _make_read_error(path_or_repo, SETTINGS_FILE, repr(error)) from error
    if settings.steps.casing != "truecase":
        return settings
    truecase_models = _read_json(path_or_repo, TRUECASE_FILE, hub_kwargs)
    if truecase_models is None:
        raise _make_read_error(path_or_repo, TRUECASE_FILE, "it is missing")
    return replace(settings, spellings=truecase_models)


def _read_json(path_or_repo: str, filename: str, hub_kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """Return the JSON object in a local or remote file, or None if the file is missing or unreachable."""
    download_options = {key: hub_kwargs[key] for key in _DOWNLOAD_OPTIONS if hub_kwargs.get(key) is not None}
    path = transformers.utils.cached_file(
        path_or_repo,
        filename,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
        **download_options,
    )
    if path is None:
        return None
    try:
        content = json.loads(Path(path).read_text(encoding="utf-8"))
    except (ValueError, RecursionError) as error:
        raise _make_read_error(path_or_repo, filename, str(error)) from error
    if not isinstance(content, dict):
        raise _make_read_error(path_or_repo, filename, "it is not a JSON object")
    return content


def _write_json(path: Path, content: object, indent: int | None = 2) -> None:
    path.write_text(json.dumps(content, ensure_ascii=False, indent=indent) + "\n", encoding="utf-8")


def _make_read_error(path_or_repo: str, filename: str, cause: str) -> UsageError:
    return UsageError(
        f"{filename} in {path_or_repo} cannot be read ({cause}). Copy it again from where the model was trained."
    )
