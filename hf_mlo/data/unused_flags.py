"""Detection of reader flags that have no effect on any of the corpora, such as `--delimiter` with a TMX file."""

from collections.abc import Iterable

from hf_mlo.data.arguments import DataArguments
from hf_mlo.data.corpus import open_corpus
from hf_mlo.data.corpus_spec import CorpusSpec
from hf_mlo.data.file_formats import FileFormat, detect_corpus_format
from hf_mlo.data.readers.text import read_head
from hf_mlo.errors import UsageError
from hf_mlo.utils.unused_flags import UnusedFlagRule, warn_about_unused_flags

_TABLE_FORMATS = {FileFormat.TABLE}
_COLUMN_FORMATS = {
    *(FileFormat.TABLE, FileFormat.JSON, FileFormat.PARQUET),
    *(FileFormat.TMX, FileFormat.TBX, FileFormat.PO, FileFormat.MO),
}
_TEXT_FORMATS = set(FileFormat) - {FileFormat.PARQUET, FileFormat.MO}
_PLACEHOLDER_FORMATS = {FileFormat.TMX, FileFormat.XLIFF}

# The flags, the formats whose readers use them, and the reason to report if no file has one of those formats.
_READER_FLAGS = [
    ("delimiter table_header", _TABLE_FORMATS, "no input file is a delimited table"),
    ("quoting", _TABLE_FORMATS, "no input file is a table whose cells can be quoted"),
    ("source_column target_column", _COLUMN_FORMATS, "no input file has columns or keys to choose from"),
    ("encoding", _TEXT_FORMATS, "no corpus is read from a text file"),
]


def build_reader_flag_rules(args: DataArguments, specs: Iterable[CorpusSpec]) -> list[UnusedFlagRule]:
    """Return a rule for each reader flag that has a non-default value and applies to none of the corpora in `specs`."""
    changed_flags = [
        (flags, used_formats, reason)
        for flags, used_formats, reason in _READER_FLAGS
        if any(getattr(args, flag) != getattr(DataArguments, flag) for flag in flags.split())
    ]
    if not changed_flags or args.dataset_name or (formats := _detect_formats(args, specs)) is None:
        return []
    return [(formats.isdisjoint(used_formats), flags, reason) for flags, used_formats, reason in changed_flags]


def warn_about_unused_corpus_flags(args: DataArguments, corpus: str) -> None:
    """Log the flags of `hf-mlo corpus` that have no effect."""
    evaluation_specs = [*args.get_corpus_specs("validation"), *args.get_corpus_specs("test")]
    specs = [CorpusSpec(corpus), *evaluation_specs]
    rules = build_reader_flag_rules(args, specs)
    # Training also uses this flag for masking, so it can be unused only in this command.
    if not args.keep_placeholders and (formats := _detect_formats(args, specs)) is not None:
        rules.append((formats.isdisjoint(_PLACEHOLDER_FORMATS), "keep_placeholders", "no input file is TMX or XLIFF"))
    warn_about_unused_flags(
        vars(args),
        *rules,
        (not args.drop_overlap, "validation_file test_file", "--drop_overlap is false"),
        (not (args.drop_overlap or evaluation_specs), "drop_overlap", "there is no --validation_file or --test_file"),
    )


def _detect_formats(args: DataArguments, specs: Iterable[CorpusSpec]) -> set[FileFormat] | None:
    """Return the formats of all the files, or None if one cannot be opened: reading it will report that error."""
    formats = set()
    try:
        for spec in specs:
            for shard in open_corpus(str(spec.corpus), args.get_reader_options(spec)).shards:
                if len(shard.files) > 1:
                    formats.add(FileFormat.TEXT)
                elif shard.files:
                    file_format = detect_corpus_format(shard.files[0], read_head(shard.files[0]))
                    # A single text file is read as a table.
                    formats.add(FileFormat.TABLE if file_format is FileFormat.TEXT else file_format)
    except UsageError:
        return None
    return formats
