"""Creates the loss terms that the `loss_terms` flag names."""

import inspect
from typing import Any

import torch

from hf_mlo.errors import UsageError
from hf_mlo.losses.base import LossTerm
from hf_mlo.losses.registry import check_term
from hf_mlo.utils.user_code import CodeReference, wrap_user_errors

# A recipe may set these attributes of any term, whether or not its constructor takes them.
_COMMON_OPTION_TYPES = {"weight": (int, float), "name": (str,), "second_stage_only": (bool,), "baseline": (bool,)}


def create_terms(options_by_reference: dict[str, dict[str, Any]], seed: int) -> list[LossTerm]:
    """Create the terms whose weight is not 0.

    The trainer also rejects a duplicate name, but cannot say which files define the two terms.
    """
    terms = []
    references_by_name: dict[str, str] = {}
    for reference, options in options_by_reference.items():
        term = create_term(reference, options, seed)
        if getattr(term, "weight", None) == 0:
            continue
        check_term(term)
        first_reference = references_by_name.setdefault(term.name.lower(), reference)
        if first_reference != reference:
            first, second = (CodeReference.parse(text).unpin_digest() for text in (first_reference, reference))
            raise UsageError(f"{first} and {second} are both named {term.name!r}. Give one of them another `name`.")
        terms.append(term)
    return terms


def create_term(reference: str, options: dict[str, Any], seed: int = 0) -> LossTerm:
    """Instantiate the class at `reference`, which has the form FILE.py:CLASS.

    The term's initial weights depend on `seed` alone and leave the global random state unchanged, so that a run and
    its control draw the same random numbers afterwards.
    """
    term_class = CodeReference.parse(reference).load()
    if not (inspect.isclass(term_class) and issubclass(term_class, LossTerm)):
        raise UsageError(f"`loss_terms` has {reference}, which is not a subclass of `hf_mlo.LossTerm`.")
    constructor_options, attributes = _split_options(term_class, options)
    with wrap_user_errors(f"Creating {term_class.__name__}"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        term = term_class(**constructor_options)
        for name, value in attributes.items():
            setattr(term, name, value)
    return term


def _split_options(term_class: type[LossTerm], options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Validate `options`, and split them into constructor arguments and attributes to set afterwards."""
    class_name, signature = term_class.__name__, inspect.signature(term_class)
    attributes = {}
    for name, types in _COMMON_OPTION_TYPES.items():
        if name in options and type(options[name]) not in types:
            raise UsageError(f"`{name}` of {class_name} must be of type {types[-1].__name__}; got {options[name]!r}.")
        if name in options and name not in signature.parameters:
            attributes[name] = options[name]
    constructor_options = {name: value for name, value in options.items() if name not in attributes}
    try:
        signature.bind(**constructor_options)
    except TypeError as error:
        accepted_names = ", ".join(dict.fromkeys([*signature.parameters, *_COMMON_OPTION_TYPES]))
        raise UsageError(f"The options of {class_name} are invalid: {error}. It takes {accepted_names}.") from None
    return constructor_options, attributes
