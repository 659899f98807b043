"""Temporarily replaces attributes, for the steps of `Trainer` that read an attribute and take no parameter."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def patch_attributes(target: object, **values: Any) -> Iterator[None]:
    """Set the attributes `values` on `target`, and restore or delete them on exit."""
    previous_values = {name: vars(target)[name] for name in values if name in vars(target)}
    try:
        for name, value in values.items():
            setattr(target, name, value)
        yield
    finally:
        for name in values:
            if name in previous_values:
                setattr(target, name, previous_values[name])
            else:
                vars(target).pop(name, None)
