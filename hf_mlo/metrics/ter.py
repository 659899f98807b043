"""sacrebleu's TER, extended to more scripts without spaces, and with a limit on line length."""

from collections.abc import Iterable
from typing import override

from sacrebleu.metrics import TER

from hf_mlo.errors import UsageError
from hf_mlo.utils.limits import LIMITS

MAX_TER_WORDS = LIMITS["TER words"].maximum


class TranslationEditRate(TER):
    """TER with optional segmentation.

    Args:
        asian_support: Use sacrebleu's segmentation of Chinese and Japanese.
        character_level: Treat each character as a word, for scripts without spaces that sacrebleu does not support.
    """

    def __init__(self, asian_support: bool, character_level: bool) -> None:
        super().__init__(normalized=asian_support, asian_support=asian_support)
        self._character_level = character_level
        if character_level:
            self.tokenizer_signature = "char"

    @override
    def _preprocess_segment(self, sent: str) -> str:
        return super()._preprocess_segment(" ".join(sent) if self._character_level else sent)

    def validate_line_lengths(self, name: str, numbered_lines: Iterable[tuple[int, str]]) -> None:
        """Raise `UsageError` if a line has more than `MAX_TER_WORDS` tokens. `name` identifies the text."""
        for line_number, line in numbered_lines:
            if len(line) <= MAX_TER_WORDS:  # A line has no more tokens than characters, so skip tokenizing it.
                continue
            token_count = len(self._preprocess_segment(line).split())
            if token_count > MAX_TER_WORDS:
                unit = "characters" if self._character_level or self.asian_support else "words"
                raise UsageError(
                    f"Line {line_number} of {name} has {token_count:,} {unit}, and TER's limit is {MAX_TER_WORDS:,}. "
                    "Put one sentence or paragraph on each line, or omit the metric ter."
                )
