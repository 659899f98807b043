"""The flags that say which corpora to read, how to read them and how to clean them."""

import os
from dataclasses import dataclass, replace
from typing import Any

from hf_mlo.data.corpus_spec import READER_OPTION_NAMES, SPLITS, CorpusSpec, parse_corpus_specs
from hf_mlo.data.readers.base import ReaderOptions
from hf_mlo.errors import UsageError
from hf_mlo.utils.options import option

QUOTING_MODES = ("auto", "csv", "none")
_DELIMITER_BY_NAME = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}


@dataclass(frozen=True)
class DataArguments:
    """Where the pairs come from and which of them to train on. docs/corpora.md lists the forms of a CORPUS."""

    source_lang: str | None = option(None, "Code of the language to translate from, such as de, pt_BR or deu_Latn.")
    target_lang: str | None = option(None, "Code of the language to translate into.")
    dataset_name: str | None = option(
        None, "A dataset on the Hub or in a directory. It provides each split for which no file is given."
    )
    dataset_config_name: str | None = option(None, "The configuration of that dataset, such as de-en.")
    train_file: list[str] | str | None = option(
        None,
        "The training CORPUS: a file, a prefix, a path with {lang}, SOURCE,TARGET, a directory or a glob. Or several, "
        "each as [NAME=]CORPUS[,weight=2][,source_lang=L][,target_lang=L][,source_prefix=TEXT].",
    )
    validation_file: list[str] | str | None = option(
        None, "Validation sets, in the syntax of --train_file. Their mean score selects the best model."
    )
    test_file: list[str] | None = option(None, "Test sets, in the syntax of --train_file but without a weight.")
    overwrite_cache: bool = option(False, "Read and clean the corpora again, even if the result is cached.")
    max_train_samples: int | None = option(None, "Use only the first N pairs of each training corpus.")
    max_eval_samples: int | None = option(None, "Use only the first N pairs of each validation set.")
    max_predict_samples: int | None = option(None, "Use only the first N pairs of each test set.")

    encoding: str | None = option(None, "Encoding of text files that are not UTF-8 and have no byte-order mark.")
    source_column: str | None = option(None, "Name or 1-based number of the column or key that contains the source.")
    target_column: str | None = option(
        None, "Name or 1-based number of the target column or key. Separate several references with commas."
    )
    delimiter: str | None = option(None, "A table's delimiter: tab, comma, semicolon, pipe or a character.")
    quoting: str = option(
        "auto", "Whether quotes enclose a table's cells (csv) or are text (none).", choices=QUOTING_MODES
    )
    table_header: bool | None = option(None, "Whether a table's first row names its columns. Detected by default.")
    keep_placeholders: bool = option(
        True, "Read the placeholders of TMX and XLIFF, and mask all placeholders in training, as `translate` does."
    )

    max_words: int | None = option(None, "Drop training pairs with more words than this on either side.")
    max_length_ratio: float | None = option(
        None, "Drop training pairs where one side has more than this many times the words of the other."
    )
    drop_duplicates: bool = option(False, "Drop training pairs that repeat an earlier pair.")
    drop_overlap: bool = option(True, "Drop training pairs whose source or target is also in a validation or test set.")
    trust_data: bool = option(
        False, "The data is correct as it is: do not reject shifted lines or swapped sides, and keep copied sentences."
    )

    validation_holdout: float = option(0.0, "Validate on part of the training corpus: a count, or a fraction below 1.")
    test_holdout: float = option(0.0, "Test on part of the training corpus: a count, or a fraction below 1.")
    holdout_seed: int = option(
        0, "Seed that selects the held-out pairs. It is independent of --seed, so that all runs share a test set."
    )

    def __post_init__(self) -> None:
        for name, value in self._normalize_values().items():
            object.__setattr__(self, name, value)
        self._validate_numbers()
        self._validate_choices()
        self._validate_corpus_specs()

    @property
    def has_validation(self) -> bool:
        return bool(self.validation_file or self.validation_holdout or self.dataset_name)

    @property
    def has_test(self) -> bool:
        return bool(self.test_file or self.test_holdout or self.dataset_name)

    def get_corpus_specs(self, split: str) -> list[CorpusSpec]:
        """Return the corpora of `train_file`, `validation_file` or `test_file`, according to `split`."""
        languages = {"source_lang": self.source_lang, "target_lang": self.target_lang}
        needs_names = split == "test" and bool(self.test_holdout)
        return parse_corpus_specs(getattr(self, f"{split}_file"), split, languages, needs_names=needs_names)

    def get_holdout_name(self, split: str, training_spec: CorpusSpec) -> str:
        """Return the name of the `split` set that is held out of `training_spec`: "" if it is the split's only set."""
        name_parts = ["holdout"] if self.get_corpus_specs(split) else []
        if len(self.get_corpus_specs("train")) > 1 and training_spec.name:
            name_parts.append(training_spec.name)
        return "_".join(name_parts)

    def get_reader_options(self, spec: CorpusSpec | None = None) -> ReaderOptions:
        """Return the run's reader options, overridden by those of `spec`. Both languages must be set."""
        for name in ("source_lang", "target_lang"):
            code = getattr(self, name)
            if not isinstance(code, str) or not code.strip():
                hint = ' In a YAML recipe, put Norwegian\'s "no" in quotes.' if code is False else ""
                raise UsageError(f"--{name} is missing. Give a language code, for example `--{name} en`.{hint}")
        options = ReaderOptions(
            source_lang=str(self.source_lang),
            target_lang=str(self.target_lang),
            encoding=self.encoding,
            source_column=self.source_column,
            target_column=self.target_column,
            delimiter=_DELIMITER_BY_NAME.get(str(self.delimiter).lower(), self.delimiter),
            quoting=self.quoting,
            header=self.table_header,
            codes="placeholders" if self.keep_placeholders else "none",
        )
        overrides: dict[str, Any] = {
            name: value for name in READER_OPTION_NAMES if (value := getattr(spec, name, None))
        }
        return replace(options, **overrides)

    def _normalize_values(self) -> dict[str, Any]:
        """Convert values to the flags' types: a recipe or a Python caller may give a path, a number or None."""
        values: dict[str, Any] = {
            "validation_holdout": self.validation_holdout or 0,
            "test_holdout": self.test_holdout or 0,
        }
        if self.test_file is not None:
            is_single_set = isinstance(self.test_file, str | os.PathLike)
            values["test_file"] = [self.test_file] if is_single_set else list(self.test_file)
        for name in ("dataset_name", "train_file", "validation_file", "source_column", "target_column"):
            if not isinstance(getattr(self, name), list | None):
                values[name] = str(getattr(self, name))
        return values

    def _validate_numbers(self) -> None:
        for name in ("max_train_samples", "max_eval_samples", "max_predict_samples", "max_words", "max_length_ratio"):
            value = getattr(self, name)
            if value is not None and not value >= 1:
                raise UsageError(f"--{name} must be at least 1; got {value}. Omit it for no limit.")
        for name in ("validation_holdout", "test_holdout"):
            value = getattr(self, name)
            if not (0 <= value < 1 or (value >= 1 and float(value).is_integer())):
                raise UsageError(f"--{name} must be a number of pairs (500) or a fraction below 1 (0.05); got {value}.")

    def _validate_choices(self) -> None:
        if self.validation_file and self.validation_holdout:
            raise UsageError("--validation_file and --validation_holdout both give the validation set. Remove one.")
        if self.quoting not in QUOTING_MODES:
            raise UsageError(f"--quoting must be one of {', '.join(QUOTING_MODES)}; got {self.quoting!r}.")
        delimiter = self.delimiter or ","
        if delimiter.lower() not in (*_DELIMITER_BY_NAME, "|||") and (len(delimiter) > 1 or delimiter in '"\r\n'):
            raise UsageError(
                f"--delimiter must be tab, comma, semicolon, pipe, ||| or one character; got {delimiter!r}."
            )
        if (self.source_column is None) != (self.target_column is None):
            raise UsageError("--source_column and --target_column must be set together. Give both, or neither.")

    def _validate_corpus_specs(self) -> None:
        training_specs, _, test_specs = map(self.get_corpus_specs, SPLITS)
        holdout_specs = [spec for spec in training_specs or [CorpusSpec()] if spec.holdout]
        if (self.validation_holdout or self.test_holdout) and not holdout_specs:
            raise UsageError("Every training corpus has `holdout=false`, so there is none to hold pairs out of.")
        holdout_names = {self.get_holdout_name("test", spec) for spec in holdout_specs if self.test_holdout}
        for spec in test_specs:
            if spec.name in holdout_names:
                raise UsageError(f"--test_file has two sets called {spec.name!r}. Name each one: NAME={spec.corpus}.")
