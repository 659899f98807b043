"""Detection of software strings that are not translatable text, in a catalogue or a file converted from one."""

import re
from dataclasses import dataclass

from hf_mlo.data.language_check import ERROR_PREFIX
from hf_mlo.data.readers.base import NOT_A_MESSAGE, WARNING_PREFIX, Pair, ReaderOptions

# The translations of these are the translators' names (GNOME, KDE) or a setting (GTK).
_NON_MESSAGE = re.compile(
    r"translator[-_]credits|default:(LTR|mm)|(_: \w+ OF TRANSLATORS\s+)?Your (names|emails)|\w+_(OF|FOR)_TRANSLATORS"
)
# cart.title, CART_TITLE, cartTitle, cart-title or 1024
_MESSAGE_KEY = re.compile(r"(?=\S*?(?:\w[._:]\w|[a-z][A-Z]))[\w.:/#$-]+|[a-z\d]+(?:-[a-z\d]+)+|\d+")
_MIN_KEY_COUNT_TO_REJECT, _MIN_KEY_FRACTION_TO_REJECT = 10, 0.9


def is_message(original: str) -> bool:
    return not _NON_MESSAGE.fullmatch(original.strip())


@dataclass
class MessageChecker:
    """Checks the original strings of one file, and counts those that look like message keys."""

    translated_count: int = 0
    key_count: int = 0
    example_key: str = ""

    def check_pair(self, pair: Pair) -> Pair:
        """Return `pair`, with `NOT_A_MESSAGE` as its problem if that applies. `pair.source` must be the original."""
        original = pair.source.strip()
        if not is_message(original):
            return pair._replace(problem=NOT_A_MESSAGE)
        if not pair.problem and original != pair.targets[0].strip():
            self.translated_count += 1
            if _MESSAGE_KEY.fullmatch(original):
                self.key_count += 1
                self.example_key = self.example_key or original[:70]
        return pair

    def warn_about_keys(self, options: ReaderOptions) -> None:
        """Add a warning if most originals are keys. If nearly all are, it also rejects the file for training."""
        if self.key_count > self.translated_count / 2:
            is_clear = self.key_count >= max(
                _MIN_KEY_COUNT_TO_REJECT, _MIN_KEY_FRACTION_TO_REJECT * self.translated_count
            )
            prefix = ERROR_PREFIX if is_clear else WARNING_PREFIX
            options.add_note(
                f"{prefix}the originals look like keys, such as {self.example_key!r}, and not like text. "
                "Export the file again with the source language's text instead of the keys."
            )
