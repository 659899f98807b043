"""Distinguishes the names of loss terms from the other keys of a training log. It does not import torch."""

_RESERVED_NAMES = {
    *("loss", "tokens", "smoothed_cross_entropy", "token_accuracy", "teacher_forcing_probability"),
    *("epoch", "step", "learning_rate", "grad_norm", "total_flos", "num_input_tokens_seen"),
}
_RESERVED_PREFIXES = ("train_", "eval_", "test_", "predict_")


def is_term_name(log_key: str) -> bool:
    """Return True unless the trainer uses `log_key` for something other than a term."""
    return log_key not in _RESERVED_NAMES and not log_key.startswith(_RESERVED_PREFIXES)
