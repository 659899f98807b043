"""Recognizing what a tokenizer leaves in text that was not decoded: subword marks and special tokens."""

import re
from collections import Counter
from collections.abc import Sequence

SAMPLE_LINE_COUNT = 1000

_SUBWORD_MARKS = {
    "@@": re.compile(r"(?<!\S)[^\s@]+@@ "),  # subword-nmt and fastBPE.
    "▁": re.compile(r"▁\w"),  # SentencePiece.
    "##": re.compile(r"\w ##\w+(?![\w#])"),  # WordPiece.
    "Ġ": re.compile(r"(?: Ġ[a-z]\S*){3}"),  # Byte-level BPE. Ġ also starts Maltese names.
    "￭": re.compile(r"\S￭ | ￭\S"),  # OpenNMT.
}
# <unk> and T5's sentinels are omitted: they are a model's errors, which the score must reflect.
_SPECIAL_TOKEN = re.compile(
    r"</?s>|</w>|(?i:<(?:pad|[bes]os|end_of_turn)>)|\[(?:CLS|SEP|PAD|[BES]OS)\]|<\|\w+\|>"
    # The language tags of NLLB, mBART, M2M-100, Marian and MADLAD-400.
    r"|^\s*(?:[a-z]{3}_[A-Z][a-z]{3}\b|[a-z]{2}_[A-Z]{2}\b|__[a-z]{2,3}__|>>\w+<<|<2[a-z]\w+>)"
)
_MIN_MARKED_FRACTION = 0.05


def describe_subword_marks(lines: Sequence[str]) -> str:
    """Return a phrase that names a subword mark that is frequent in the first of `lines`, or ""."""
    sample = sample_lines(lines)
    counts = {
        mark: sum(mark in line and pattern.search(line) is not None for line in sample)
        for mark, pattern in _SUBWORD_MARKS.items()
    }
    return _describe_frequent_mark("subword mark", Counter(counts), len(sample))


def describe_special_tokens(lines: Sequence[str], references: Sequence[str]) -> str:
    """Return a phrase that names a special token that is frequent in the first of `lines`, or "".

    A token that the first of `references` also have, such as HTML's `<s>`, is part of the text.
    """
    sample, reference_text = sample_lines(lines), "\n".join(sample_lines(references))
    counts = Counter(token.strip() for line in sample for token in dict.fromkeys(_SPECIAL_TOKEN.findall(line)))
    counts = Counter({token: count for token, count in counts.items() if token not in reference_text})
    return _describe_frequent_mark("special token", counts, len(sample))


def sample_lines(lines: Sequence[str]) -> list[str]:
    return [line for line in lines[:SAMPLE_LINE_COUNT] if line.strip()]


def _describe_frequent_mark(kind: str, line_counts: Counter[str], sample_size: int) -> str:
    for mark, line_count in line_counts.most_common(1):
        if line_count > _MIN_MARKED_FRACTION * sample_size:
            return f"the {kind} {mark!r} in {line_count:,} of {sample_size:,} sampled lines"
    return ""
