"""The table of all input limits. Each exceeds what real workloads need, and is checked before the work starts."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from hf_mlo.errors import UsageError


class Limit(NamedTuple):
    minimum: float
    maximum: int
    flags: str = ""  # The space-separated flags that it applies to.


# docs/limits.md has the same rows.
LIMITS = {
    "beams": Limit(1, 1000, "num_beams generation_num_beams n_best num_return_sequences"),
    "oracle beams": Limit(1, 256, "oracle_num_beams"),
    "risk candidates": Limit(2, 256, "risk_num_beams"),
    "length": Limit(2, 32_768, "max_length generation_max_length val_max_target_length"),
    "new tokens": Limit(1, 32_767, "max_new_tokens"),
    # A sequence length raised to a larger power overflows float32.
    "length penalty": Limit(-10, 10, "length_penalty"),
    "batch size": Limit(1, 100_000, "batch_size per_device_train_batch_size per_device_eval_batch_size"),
    "batch tokens": Limit(1, 10_000_000, "max_tokens_per_batch"),
    "batches held": Limit(1, 100_000, "gradient_accumulation_steps dataloader_prefetch_factor"),
    "epochs": Limit(-math.inf, 10**19, "num_train_epochs mle_pretrain_epochs"),
    "steps": Limit(-math.inf, 10**19, "max_steps warmup_steps eval_steps save_steps logging_steps"),
    "corpus weight": Limit(0, 1000),
    "vocabulary": Limit(1, 2_000_000, "vocab_size source_vocab_size"),
    "seed": Limit(0, 2**32 - 1, "seed data_seed"),
    "processes": Limit(1, 1024, "jobs threads preprocessing_num_workers"),
    "loader processes": Limit(0, 1024, "dataloader_num_workers"),
    # Fewer resamples give no usable p-value.
    "resamples": Limit(100, 1_000_000, "samples"),
    "segment bytes": Limit(0, 1 << 20),
    # A JSON object is decoded at once, and one that wraps a corpus is as large as the corpus.
    "JSON value": Limit(0, 1 << 26),
    "file to fill": Limit(0, 32 << 20),
    # TER's time and memory grow faster than a line's length: 500 words already take several seconds.
    "TER words": Limit(0, 1000),
    "attention tokens": Limit(0, 200),
    "layers": Limit(0, 1000),
    "width": Limit(1, 1_000_000),
    "weights": Limit(0, 5_000_000_000),
    "recipe size": Limit(0, 1_000_000),
    "nesting": Limit(0, 50),
    "recipe files": Limit(1, 100),
    "variants": Limit(1, 1000),
    "seeds": Limit(1, 1000),
}
_LIMIT_NAME_BY_FLAG = {flag: name for name, limit in LIMITS.items() for flag in limit.flags.split()}


def check_limit(name: str, value: float, subject: str, hint: str = "") -> None:
    """Raise a `UsageError` if `value` is outside `LIMITS[name]`. The message calls it `subject`, and adds `hint`."""
    minimum, maximum, _ = LIMITS[name]
    if not minimum <= value <= maximum:
        bound = f"at least {minimum:,}" if value < minimum else f"at most {maximum:,}"
        raise UsageError(f"{subject} must be {bound}; got {value}. {hint}".rstrip())


def check_flag_limits(values: Mapping[str, Any], flag_format: str = "`{}`") -> None:
    """Check each flag in `values` that is set and has a limit. `flag_format`, such as "--{}", is for messages."""
    for flag, value in values.items():
        if flag in _LIMIT_NAME_BY_FLAG and value is not None:
            check_limit(_LIMIT_NAME_BY_FLAG[flag], value, flag_format.format(flag))
