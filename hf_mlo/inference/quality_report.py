"""The report of `hf-mlo translate`: segment counts, and the segments to review, most urgent first."""

import heapq
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import regex

if TYPE_CHECKING:
    from hf_mlo.inference.translator import CheckedTranslation

_MAX_SUMMARY_SEGMENTS = 20
_CONTROL_CHARACTER = regex.compile(r"[\p{Cc}\u2028\u2029]")


class _FlaggedSegment(NamedTuple):
    """Compares by urgency. Of two equally urgent segments, the one on the first line is the greater."""

    urgency: float
    negated_line_number: int
    warnings: str
    source: str
    translation: str

    @property
    def heading(self) -> str:
        return f"line {-self.negated_line_number}: {self.warnings}"


class QualityReport:
    """Collects the segments that have quality warnings.

    Args:
        keep_all_segments: If False, only the segments that the summary shows are stored, so memory use is bounded.
    """

    def __init__(self, keep_all_segments: bool) -> None:
        self._keep_all_segments = keep_all_segments
        self._flagged_segments: list[_FlaggedSegment] = []  # A min-heap.
        self._reason_counts: Counter[str] = Counter()
        self._segment_count = self._memory_hit_count = self._flagged_count = 0

    def add_segment(self, line_number: int, source: str, result: "CheckedTranslation") -> None:
        self._segment_count += bool(source.strip())
        self._memory_hit_count += result.is_from_memory
        if not result.doubts:
            return
        self._flagged_count += 1
        self._reason_counts.update({warning.reason for warning in result.doubts})
        warnings = "; ".join(map(str, result.doubts))
        segment = _FlaggedSegment(result.urgency, -line_number, warnings, source, result.translations[0].text)
        if self._keep_all_segments or len(self._flagged_segments) < _MAX_SUMMARY_SEGMENTS:
            heapq.heappush(self._flagged_segments, segment)
        else:
            heapq.heappushpop(self._flagged_segments, segment)

    @property
    def has_warnings(self) -> bool:
        return self._flagged_count > 0

    def format_summary(self) -> str:
        totals = f"Translated {self._segment_count:,} segment(s), {self._memory_hit_count:,} from the memory."
        if not self.has_warnings:
            return f"{totals} No quality warnings."
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self._reason_counts.most_common())
        lines = [f"{totals} {self._flagged_count:,} to check ({reasons}), worst first:"]
        for segment in heapq.nlargest(_MAX_SUMMARY_SEGMENTS, self._flagged_segments):
            lines.append(f"  {_escape_control_characters(segment.heading)}")
        if self._flagged_count > _MAX_SUMMARY_SEGMENTS:
            lines.append(f"  and {self._flagged_count - _MAX_SUMMARY_SEGMENTS:,} more, which --report lists")
        return "\n".join(lines)

    def format_lines(self) -> Iterator[str]:
        """Yield the lines of the `--report` file."""
        # Every line starts with a label, so that a spreadsheet cannot interpret the user's text as a formula.
        for segment in sorted(self._flagged_segments, reverse=True):
            lines = (segment.heading, f"  source:      {segment.source}", f"  translation: {segment.translation}", "")
            yield from map(_escape_control_characters, lines)


def _escape_control_characters(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
