"""Escapes arbitrary text for Markdown, so that it renders literally on one line."""

import re

_MARKUP = re.compile(
    r"""[\\`*\[\]<>|&~$#]
    | (?<![^\W_])_ | _(?![^\W_])  # An underscore inside a word is not markup, and flag names have many.
    | ^[-+](?=[ -])  # The start of a list or a rule.
    """,
    re.VERBOSE,
)
_LIST_NUMBER = re.compile(r"^(\d+)(?=[.)] )")


def escape_markdown(value: object) -> str:
    return _LIST_NUMBER.sub(r"\1\\", _MARKUP.sub(r"\\\g<0>", _join_lines(value)))


def format_code_span(value: object) -> str:
    """Return a code span. It has no escapes, so its fence is longer than any run of backticks in `value`."""
    text = _join_lines(value)
    longest_run = max(re.findall("`+", text), default="")
    return f"{longest_run}` {text} `{longest_run}" if longest_run else f"`{text}`"


def _join_lines(value: object) -> str:
    return " ".join(str(value).splitlines()).strip()
