"""The grammar of printf directives, as patterns without capturing groups that work in both `re` and `regex`.

A directive is `%`, an optional `ARGUMENT_KEY`, and a `CONVERSION`.
"""

ARGUMENT_KEY = r"(?:\d++\$|\([^()]{0,99}+\))"
"""An argument's number, as in `%1$s`, or its name, as in Python's `%(name)s`."""

_STAR = r"\*(?:\d++\$)?"  # A width or precision that is read from an argument.
_WIDTH = rf"(?:\d++|{_STAR})?"
_LENGTH = r"(?:hh|ll|[hlLqjzt])"
_TYPE = r"[A-Za-z@]"
_TYPE_MACRO = r"<PRI\w++>"  # How gettext writes the macros of <inttypes.h>.

CONVERSION = rf"[-+ \#0']*+{_WIDTH}(?:\.{_WIDTH})?(?:{_TYPE_MACRO}|{_LENGTH}?{_TYPE})"
"""Flags, width, precision, length and type, in a string that is known to be a format string."""

UNAMBIGUOUS_CONVERSION = (
    rf"[-+\#0']*+{_WIDTH}(?:\.(?:\d++|{_STAR}))?(?:{_LENGTH}(?=[diouxXeEfgGcs]))?(?:{_TYPE}|{_TYPE_MACRO})"
)
"""The conversions that can be recognized in prose: without the space flag of "50 % of", for example."""

COMMON_DIRECTIVE = r"%(?:\d+\$|\(\w+\))?\d*(?:\.\d+)?l{0,2}[sdiufxr]"
"""The most frequent directives, such as `%s` and `%(count)d`. All of them have an `UNAMBIGUOUS_CONVERSION`."""
