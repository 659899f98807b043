"""A corpus as a stream of pairs, independent of the files that store it."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from hf_mlo.data.declared_languages import reject_mixed_variants
from hf_mlo.data.language_check import PairSample, check_languages
from hf_mlo.data.path_resolution import FileGroup, resolve_corpus_files
from hf_mlo.data.readers.base import NoCorpusError, OtherLanguagesError, Pair, PairReader, ReaderOptions
from hf_mlo.data.readers.dispatch import read_files
from hf_mlo.data.synthetic import generate_synthetic_pairs
from hf_mlo.errors import UsageError
from hf_mlo.text.language_labels import get_label_language, is_reversed
from hf_mlo.utils.text_io import MAX_SEGMENT_BYTES, PADDING_CHARACTERS

_SYNTHETIC_PREFIX = "synthetic:"
# A character takes at most four bytes, so text of this length needs no size check.
_MAX_UNCHECKED_LENGTH = MAX_SEGMENT_BYTES // 4


@dataclass(frozen=True)
class CorpusShard:
    """The input of one reader: a file, a group of parallel files, or a split of a dataset."""

    name: str
    read: PairReader
    files: FileGroup = ()
    fingerprint: str = ""
    """Identifies the content of a shard that has no files."""


def make_file_shard(files: FileGroup) -> CorpusShard:
    return CorpusShard(" + ".join(map(str, files)), partial(read_files, files), files)


@dataclass
class Corpus:
    name: str
    shards: Sequence[CorpusShard]
    options: ReaderOptions
    skipped_files: Sequence[Path] = ()
    notes: list[tuple[int, str]] = field(default_factory=list)
    """`(shard index, note)` for each of the readers' notes in the last complete iteration."""

    def __iter__(self) -> Iterator[tuple[int, Pair]]:
        """Yield `(shard index, pair)` for every entry, with white space stripped from its texts."""
        reject_mixed_variants(self.name, [shard.files for shard in self.shards], self.options)
        notes = []
        for index, shard in enumerate(self.shards):
            options, sample = replace(self.options, notes=[]), PairSample(len(self.shards))
            try:
                for entry in shard.read(options):
                    pair = _strip_and_check_pair(entry, shard)
                    sample.add_pair(pair)
                    yield index, pair
            except (OtherLanguagesError, NoCorpusError) as error:
                if len(self.shards) == 1:
                    raise
                options.add_note(f"skipped: {_format_skip_reason(error, shard)}")
            _check_file_order(shard, options)
            if not shard.name.startswith(_SYNTHETIC_PREFIX) and (warning := check_languages(sample.pairs, options)):
                options.add_note(warning)
            notes += [(index, note) for note in options.notes]
        self.notes = notes

    @cached_property
    def content_key(self) -> str:
        """A hash of everything that determines the pairs, including file names, which imply format and language."""
        key = hashlib.sha256(repr(self.options).encode())
        for shard in self.shards:
            files = [(_get_identifying_name(path), _hash_file(path)) for path in shard.files]
            key.update(repr([shard.fingerprint, *files]).encode())
        return key.hexdigest()


def open_corpus(corpus: str, options: ReaderOptions) -> Corpus:
    """Find the files of a CORPUS, in any of its forms, without reading them."""
    if corpus.startswith(_SYNTHETIC_PREFIX) and not Path(corpus).is_file():
        return Corpus(corpus, [_make_synthetic_shard(corpus, options)], options)
    file_groups, skipped_files = resolve_corpus_files(corpus, options)
    return Corpus(corpus, [make_file_shard(files) for files in file_groups], options, skipped_files)


def _make_synthetic_shard(name: str, options: ReaderOptions) -> CorpusShard:
    is_swapped = is_reversed("de", "en", options.source_lang, options.target_lang)
    if is_swapped is None:
        raise OtherLanguagesError(name, ("de", "en"), options)
    split = name.removeprefix(_SYNTHETIC_PREFIX)
    texts = [pair[::-1] if is_swapped else pair for pair in generate_synthetic_pairs(split)]
    pairs = [Pair(line, source, (target,)) for line, (source, target) in enumerate(texts, start=1)]
    return CorpusShard(name, lambda _: iter(pairs), fingerprint=hashlib.sha256(repr(texts).encode()).hexdigest())


def _strip_and_check_pair(pair: Pair, shard: CorpusShard) -> Pair:
    """Return `pair` without padding. Most pairs have none, and are not copied."""
    for text in (pair.source, *pair.targets):
        if len(text) > _MAX_UNCHECKED_LENGTH or text.strip().strip(PADDING_CHARACTERS) != text:
            break
    else:
        return pair
    line, source, targets, problem, label = pair
    if len(source) > _MAX_UNCHECKED_LENGTH or max(map(len, targets)) > _MAX_UNCHECKED_LENGTH:
        _check_segment_size(shard, line, (source, *targets))
    return Pair(line, _strip_padding(source), tuple(map(_strip_padding, targets)), problem, label)


def _strip_padding(text: str) -> str:
    return text.strip().strip(PADDING_CHARACTERS).strip()


def _format_skip_reason(error: UsageError, shard: CorpusShard) -> str:
    """Return the first sentence of `error` without the shard's paths, which a cached note must not contain."""
    if isinstance(error, OtherLanguagesError):
        return "it is in other languages"
    reason = str(error).split(". ")[0]
    for path in shard.files:
        reason = reason.removeprefix(str(path))
    return f"it{reason}" if reason.startswith(" ") else reason.lstrip(",: ")


def _check_segment_size(shard: CorpusShard, line: int, texts: tuple[str, ...]) -> None:
    if any(len(text.encode()) > MAX_SEGMENT_BYTES for text in texts):
        raise UsageError(
            f"{shard.name}, line {line}: a segment is longer than the limit of {MAX_SEGMENT_BYTES:,} bytes. "
            "Split it into sentences or paragraphs, or remove it."
        )


def _check_file_order(shard: CorpusShard, options: ReaderOptions) -> None:
    """Add a note if the file names imply the opposite direction. SOURCE,TARGET is still read in the given order."""
    if len(shard.files) < 2:
        return
    source_label, target_label = map(_find_language_suffix, shard.files[:2])
    if not (source_label and target_label):
        return
    if is_reversed(source_label, target_label, options.source_lang, options.target_lang):
        options.add_note(
            f"the source file is named {source_label!r} and the target {target_label!r}: are they swapped?"
        )


def _find_language_suffix(path: Path) -> str:
    return next(filter(get_label_language, reversed(path.name.split(".")[1:])), "")


def _get_identifying_name(path: Path) -> str:
    """Return the part of `path` that affects how it is read. For a catalogue, that includes its locale directory."""
    return "/".join(path.parts[-3:]) if path.parent.name == "LC_MESSAGES" else path.name


def _hash_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
