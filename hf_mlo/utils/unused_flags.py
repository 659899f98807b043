"""Warning about flags that the user passed but that have no effect."""

import logging
from collections.abc import Iterable, Mapping

logger = logging.getLogger(__name__)

type UnusedFlagRule = tuple[object, str, str]
"""A condition, the space-separated flags that have no effect if it is true, and the reason."""


def find_unused_flags(rules: Iterable[UnusedFlagRule]) -> dict[str, str]:
    """Map each flag that has no effect to the reason of the first rule that applies to it."""
    reasons_by_flag: dict[str, str] = {}
    for applies, flags, reason in rules:
        if applies:
            reasons_by_flag = dict.fromkeys(flags.split(), reason) | reasons_by_flag
    return reasons_by_flag


def warn_about_unused_flags(arguments: Mapping[str, object], *rules: UnusedFlagRule, message_prefix: str = "") -> None:
    """Log one warning for each reason. A flag whose value in `arguments` is None counts as not passed."""
    reasons_by_flag = find_unused_flags(rules)
    flags_by_reason: dict[str, list[str]] = {}
    for name, value in arguments.items():
        if name in reasons_by_flag and value is not None:
            flags_by_reason.setdefault(reasons_by_flag[name], []).append(f"--{name}")
    for reason, flags in flags_by_reason.items():
        verb = "has" if len(flags) == 1 else "have"
        logger.warning(f"{message_prefix}{', '.join(flags)} {verb} no effect: {reason}.")


def make_single_beam_rule(num_beams: int | None) -> UnusedFlagRule:
    """Return the rule that `length_penalty` has no effect on a search with one beam."""
    return (num_beams or 1) == 1, "length_penalty", "it ranks beams, and the search has one. See --num_beams"
