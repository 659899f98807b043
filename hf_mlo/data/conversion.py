"""Clean a corpus and write it as JSON Lines, for `hf-mlo corpus`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from hf_mlo.data.arguments import DataArguments
from hf_mlo.data.cleaning import (
    CleaningRules,
    DropListener,
    iterate_evaluation_pairs,
    iterate_training_pairs,
)
from hf_mlo.data.corpus import Corpus, open_corpus
from hf_mlo.data.corpus_check import add_checks
from hf_mlo.data.file_formats import FileFormat, get_suffix_format, strip_compression_suffix
from hf_mlo.data.overlap import OverlapFilter, PairHashes, format_overlap_reasons, is_reversed_set
from hf_mlo.data.readers.base import Pair
from hf_mlo.data.report import CorpusStatistics
from hf_mlo.data.unused_flags import warn_about_unused_corpus_flags
from hf_mlo.errors import UsageError
from hf_mlo.utils.text_io import is_same_file, open_text_atomically

# These are valid inside a JSON string, but some programs treat them as line breaks.
_LINE_SEPARATORS = "\u2028\u2029\x85"


def convert_corpus(
    corpus_path: str,
    args: DataArguments,
    output_path: str | None = None,
    dropped_path: str | None = None,
    keep_all: bool = False,
) -> tuple[Corpus, CorpusStatistics]:
    """Read and clean a corpus, and return it with its statistics.

    Args:
        corpus_path: The corpus, in any form that `train_file` accepts.
        args: The languages, the reader and cleaning options, and the evaluation sets whose overlap is dropped.
        output_path: The file for the retained pairs.
        dropped_path: The file for the dropped entries, each with its location and reason.
        keep_all: Read the corpus as a test set: no cleaning, and all references.
    """
    corpus = open_corpus(corpus_path, args.get_reader_options())
    if not args.trust_data:
        corpus = add_checks(corpus, drops_copies=not keep_all)
    evaluation_corpora = _open_evaluation_corpora(args)
    output_paths = [Path(path) for path in (output_path, dropped_path) if path]
    _validate_output_paths(output_paths, [corpus, *evaluation_corpora.values()])
    if keep_all and (evaluation_corpora or args.max_words or args.max_length_ratio or args.drop_duplicates):
        raise UsageError("--keep_all disables cleaning, so it cannot be combined with the cleaning flags.")
    warn_about_unused_corpus_flags(args, corpus_path)

    statistics = CorpusStatistics()
    with ExitStack() as stack:
        output_file, dropped_file = (
            stack.enter_context(open_text_atomically(path)) if path else None for path in (output_path, dropped_path)
        )
        on_drop = partial(_write_dropped_entry, dropped_file, corpus) if dropped_file else None
        if keep_all:
            pairs = iterate_evaluation_pairs(corpus, statistics, on_drop)
        else:
            pairs = _iterate_cleaned_pairs(corpus, args, evaluation_corpora, statistics, on_drop)
        source_key, target_key = _get_json_keys(str(args.source_lang), str(args.target_lang))
        for pair in pairs:
            if output_file:
                target = pair.targets[0] if len(pair.targets) == 1 else pair.targets
                _write_json_line(output_file, {"translation": {source_key: pair.source, target_key: target}})
    return corpus, statistics


def _open_evaluation_corpora(args: DataArguments) -> dict[str, Corpus]:
    """Return the validation and test sets, keyed by their titles."""
    corpora = {}
    for split in ("validation", "test"):
        for spec in args.get_corpus_specs(split):
            title = f"{split} {spec.name}".strip()
            corpora[title] = open_corpus(str(spec.corpus), args.get_reader_options(spec))
    return corpora


def _iterate_cleaned_pairs(
    corpus: Corpus,
    args: DataArguments,
    evaluation_corpora: Mapping[str, Corpus],
    statistics: CorpusStatistics,
    on_drop: DropListener | None,
) -> Iterator[Pair]:
    overlap = None
    if args.drop_overlap and evaluation_corpora:
        overlap = OverlapFilter()
        for title, evaluation_corpus in evaluation_corpora.items():
            pairs = iterate_evaluation_pairs(evaluation_corpus, CorpusStatistics())
            hashes = PairHashes.from_texts((pair.source, target) for pair in pairs for target in pair.targets)
            is_reversed = is_reversed_set(corpus.options, evaluation_corpus.options)
            overlap.add_set(hashes, format_overlap_reasons(title), is_reversed=is_reversed)
    rules = CleaningRules.from_arguments(args, overlap)
    return iterate_training_pairs(corpus, rules, statistics, on_drop)


def _validate_output_paths(output_paths: Sequence[Path], corpora: Sequence[Corpus]) -> None:
    input_paths = [path for corpus in corpora for shard in corpus.shards for path in shard.files]
    if len({path.resolve() for path in output_paths}) < len(output_paths):
        raise UsageError(f"--output and --dropped are both {output_paths[0]}. Use a different file for each.")
    for path in output_paths:
        if any(is_same_file(path, input_path) for input_path in input_paths):
            raise UsageError(f"{path} is an input file, and would be overwritten. Choose another output path.")
        if get_suffix_format(path) in (FileFormat.TABLE, FileFormat.TMX, FileFormat.PARQUET):
            suggested_path = path.with_name(strip_compression_suffix(path)).with_suffix(".jsonl")
            raise UsageError(f"{path} would contain JSON Lines, despite its suffix. Write to {suggested_path}.")


def _get_json_keys(source_lang: str, target_lang: str) -> tuple[str, str]:
    """Return two distinct keys, by preference those that Transformers' `run_translation.py` reads.

    That script truncates each language code at its first underscore.
    """
    truncated_codes = source_lang.partition("_")[0], target_lang.partition("_")[0]
    for source_key, target_key in (truncated_codes, (source_lang, target_lang)):
        if source_key != target_key:
            return source_key, target_key
    return "source", "target"


def _write_dropped_entry(file: TextIO, corpus: Corpus, reason: str, shard_index: int, pair: Pair) -> None:
    location = {"file": corpus.shards[shard_index].name, "line": pair.line}
    _write_json_line(file, {**location, "reason": reason, "source": pair.source, "target": pair.targets[0]})


def _write_json_line(file: TextIO, record: dict[str, Any]) -> None:
    line = json.dumps(record, ensure_ascii=False)
    for separator in _LINE_SEPARATORS:
        if separator in line:
            line = line.replace(separator, f"\\u{ord(separator):04x}")
    file.write(line + "\n")
