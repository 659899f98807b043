"""Lists the built-in terms, validates a user's, and combines both into the terms of a run."""

import math
import re
from collections.abc import Hashable, Iterable
from numbers import Real

from hf_mlo.errors import UsageError
from hf_mlo.losses.base import BuiltInTerm, LossTerm, TermArguments
from hf_mlo.losses.concept import ConceptTerm
from hf_mlo.losses.cross_entropy import CrossEntropy
from hf_mlo.losses.names import is_term_name
from hf_mlo.losses.sentence import SentenceTerm
from hf_mlo.losses.word import WordTerm

# The built-in terms other than cross-entropy. The log, the model card and a study's control are derived from this list.
BUILT_IN_TERMS: tuple[type[BuiltInTerm], ...] = (WordTerm, SentenceTerm, ConceptTerm)


def create_run_terms(args: TermArguments, user_terms: Iterable[LossTerm] | LossTerm | None = None) -> list[LossTerm]:
    """Return cross-entropy, the other built-in terms and the validated `user_terms`, including those of weight 0."""
    # A single class or string is a mistake, which `check_term` reports.
    user_terms = [user_terms] if isinstance(user_terms, LossTerm | type | str) else list(user_terms or ())
    used_names = {"cross_entropy", *(term_class.name for term_class in BUILT_IN_TERMS)}
    for term in user_terms:
        check_term(term)
        # The name is part of a filename, and some file systems ignore case.
        if term.name.lower() in used_names or not is_term_name(term.name):
            raise UsageError(
                f"{type(term).__name__} is named {term.name!r}, which another term or log key already uses. Names that "
                "begin with train_, eval_, test_ or predict_ are reserved too. Give it another `name`."
            )
        used_names.add(term.name.lower())
    return [CrossEntropy(args), *(term_class(args) for term_class in BUILT_IN_TERMS), *user_terms]


def check_term(term: object) -> None:
    """Raise a `UsageError` unless `term` is an initialized `LossTerm` with a valid `name`, `weight` and `forward`."""
    if not isinstance(term, LossTerm):
        raise UsageError(f"`loss_terms` takes instances of `LossTerm`, such as `[MyTerm(weight=0.1)]`; got {term!r}.")
    class_name, name, weight = type(term).__name__, getattr(term, "name", None), getattr(term, "weight", None)
    if "_modules" not in vars(term):
        raise UsageError(f"`{class_name}.__init__`, or its `__post_init__`, must call `super().__init__(weight)`.")
    if not isinstance(term, Hashable):
        raise UsageError(f"PyTorch hashes modules, so {class_name} cannot define equality. Use `@dataclass(eq=False)`.")
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w-]{0,99}", name)):
        raise UsageError(
            f'{class_name} needs a `name` of letters, digits, _ and -, such as `name = "my_term"`; got {name!r}.'
        )
    if isinstance(weight, bool) or not isinstance(weight, Real) or not math.isfinite(weight):
        raise UsageError(f"The `weight` of the term {name} must be a finite number; got {weight!r}.")
    if type(term).forward is LossTerm.forward:
        raise UsageError(f"{class_name} needs a `forward(self, batch)` that returns one loss for each sentence.")
