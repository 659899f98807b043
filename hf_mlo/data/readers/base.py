"""The options that every reader receives, and the pairs that it yields."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hf_mlo.errors import UsageError

type InlineCodeMode = Literal["none", "placeholders", "all"]
"""Which inline codes of TMX and XLIFF become text. Formatting codes are not placeholders."""

# Values of `Pair.problem`. They appear in the report and in the output of `--dropped`.
NO_TRANSLATION = "no translation"
UNFINISHED = "translation marked as unfinished"
REJECTED = "translation marked as rejected"
NOT_A_MESSAGE = "a header or translators' credits"
OTHER_LANGUAGES = "in other languages"
SURPLUS_CELLS = "more cells than the table has columns"
NOT_TEXT = "a value that is not text"
MALFORMED = (SURPLUS_CELLS, NOT_TEXT)
"""Problems that mean a corrupt pair, not an absent one. A validation or test set that has one is rejected."""

WARNING_PREFIX = "doubt: "
"""Marks a note that is logged as a warning. Cached notes contain it."""


class Pair(NamedTuple):
    """One entry of a corpus. Readers also yield unusable entries, so that the report accounts for all of them."""

    line: int
    """1-based. In a format without lines, the number of the row or entry."""
    source: str
    targets: tuple[str, ...]
    """One or more translations. Training uses the first, and scoring uses all of them."""
    problem: str = ""
    """Why the entry is unusable regardless of the cleaning flags, or ""."""
    label: str = ""
    """Distinguishes entries with the same source: a catalogue's context and plural form."""

    def swap_sides(self) -> "Pair":
        return self._replace(source=self.targets[0], targets=(self.source,))


@dataclass(frozen=True)
class ReaderOptions:
    """The user's options for reading a corpus, and the notes in which a reader reports how it interpreted a file."""

    source_lang: str
    target_lang: str
    encoding: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    delimiter: str | None = None
    quoting: str = "auto"
    header: bool | None = None
    codes: InlineCodeMode = "placeholders"
    classifies_columns: bool = True
    """False for a run that began before columns were classified, so that it resumes on the same pairs."""
    is_glossary: bool = False
    """The pairs are terms, so columns of sentences beside them are examples or definitions."""
    notes: list[str] = field(default_factory=list, repr=False, compare=False)

    def add_note(self, note: str) -> None:
        """Add `note` to the report, once. Notes are cached by the file's content, so they must not contain a path."""
        if note not in self.notes:
            self.notes.append(note)


type PairReader = Callable[[ReaderOptions], Iterator[Pair]]


class OtherLanguagesError(UsageError):
    """A valid file that lacks the requested language pair. It is skipped if the corpus has other files."""

    def __init__(self, name: object, languages: Iterable[str], options: ReaderOptions) -> None:
        super().__init__(
            f"{name} has no {options.source_lang}-{options.target_lang} pairs. Its languages are: "
            f"{', '.join(sorted(set(languages))) or 'none'}. Check --source_lang and --target_lang."
        )


class NoCorpusError(UsageError):
    """A valid file with no identifiable source and target. It is skipped if the corpus has other files."""
