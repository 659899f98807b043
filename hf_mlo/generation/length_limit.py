"""The limit on the length of a translation. Exported models use it too, so this module does not import torch."""

from hf_mlo.utils.limits import LIMITS

# Used if nothing sets a limit. The default of Transformers, 20, truncates ordinary sentences.
DEFAULT_MAX_LENGTH = 256


def clamp_length(length: int, max_positions: int | None) -> int:
    """Return `length`, or the model's `max_positions` if it has such a limit and that is lower."""
    return min(length, max_positions or length)


def resolve_max_length(max_length: int | None, max_new_tokens: int | None, max_positions: int | None) -> int:
    """Return the maximum length of a translation, including its start token. `max_new_tokens` takes precedence."""
    if max_new_tokens is not None:
        max_length = max_new_tokens + 1
    elif max_length is None:
        max_length = DEFAULT_MAX_LENGTH
    return min(clamp_length(max_length, max_positions), LIMITS["length"].maximum)
