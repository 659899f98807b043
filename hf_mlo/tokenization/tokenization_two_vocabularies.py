"""The tokenizer class that `AutoTokenizer` loads for a model with separate source and target vocabularies.

This file is saved with such a model as remote code, so it must not import hf-mlo, and must run on Python 3.11.
"""

from pathlib import Path
from typing import Any, Self

from transformers import PreTrainedTokenizerFast

_TARGET_DIRECTORY = "target_tokenizer"


class TwoVocabularyTokenizer(PreTrainedTokenizerFast):
    """Like Marian's tokenizer, it uses the source vocabulary for `text`, and the target's for labels and decoding."""

    target_tokenizer: Any
    _encodes_targets = False

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Self:
        tokenizer = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        kwargs["subfolder"] = "/".join(filter(None, [kwargs.get("subfolder"), _TARGET_DIRECTORY]))
        tokenizer.target_tokenizer = PreTrainedTokenizerFast.from_pretrained(pretrained_model_name_or_path, **kwargs)
        return tokenizer

    def decode(self, *args: Any, use_source_tokenizer: bool = False, **kwargs: Any) -> Any:
        decode = super().decode if use_source_tokenizer else self.target_tokenizer.decode
        return decode(*args, **kwargs)

    def _encode_plus(self, *args: Any, **kwargs: Any) -> Any:
        encode = self.target_tokenizer._encode_plus if self._encodes_targets else super()._encode_plus
        return encode(*args, **kwargs)

    def _switch_to_input_mode(self) -> None:
        self._encodes_targets = False

    def _switch_to_target_mode(self) -> None:
        self._encodes_targets = True

    def _save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> tuple[str, ...]:
        target_files = self.target_tokenizer.save_pretrained(Path(save_directory) / _TARGET_DIRECTORY)
        return (*super()._save_pretrained(save_directory, *args, **kwargs), *target_files)
