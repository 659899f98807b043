"""Reads the pairs of a glossary or a translation memory, from a mapping or from any corpus format."""

__lazy_modules__ = ["hf_mlo.data.cleaning", "hf_mlo.data.corpus", "hf_mlo.data.report"]

import logging
import os
from collections.abc import Iterator, Mapping

from hf_mlo.data.cleaning import CleaningRules, iterate_training_pairs
from hf_mlo.data.corpus import open_corpus
from hf_mlo.data.readers.base import InlineCodeMode, Pair, ReaderOptions
from hf_mlo.data.report import CorpusStatistics, format_report, log_corpus_warnings
from hf_mlo.errors import UsageError

logger = logging.getLogger(__name__)

type PathOrMapping = str | os.PathLike[str] | Mapping[str, str]


def read_pairs(
    pairs: PathOrMapping,
    title: str,
    languages: tuple[str | None, str | None],
    encoding: str | None,
    codes: InlineCodeMode = "placeholders",
) -> Iterator[Pair]:
    """Yield the usable pairs, and log a file's statistics. `title`, "Glossary" or "Memory", is used in messages."""
    if isinstance(pairs, Mapping) and all(isinstance(text, str) for pair in pairs.items() for text in pair):
        yield from (Pair(0, source.strip(), (target.strip(),)) for source, target in pairs.items())
        return
    if not isinstance(pairs, str | os.PathLike):
        raise UsageError(f"`{title.lower()}` must be a path, or a mapping from strings to strings; got {pairs!r:.80}.")
    options = ReaderOptions(
        languages[0] or "source", languages[1] or "target", encoding, codes=codes, is_glossary=title == "Glossary"
    )
    corpus, statistics = open_corpus(os.fspath(pairs), options), CorpusStatistics()
    try:
        yield from iterate_training_pairs(corpus, CleaningRules(), statistics)
    except UsageError as error:
        message = f"{title}: {error}"
        if "_column" in str(error):
            message += f" The column flags do not apply to a {title.lower()}: name the two languages in its header row."
        raise UsageError(message) from None
    logger.info(format_report(title, corpus, statistics))
    log_corpus_warnings(corpus, statistics)
