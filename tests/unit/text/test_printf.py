import re

import pytest
import regex

from hf_mlo.text.printf import ARGUMENT_KEY, COMMON_DIRECTIVE, CONVERSION, UNAMBIGUOUS_CONVERSION


@pytest.mark.parametrize("engine", [re, regex])
@pytest.mark.parametrize(
    ("directive", "expected"),
    [
        *((directive, [True, True, True]) for directive in ("%s", "%1$d", "%(name).2f", "%lld")),
        *((directive, [True, True, False]) for directive in ("%-10s", "%2$*1$d", "%zu", "%@", "%<PRIu64>")),
        *((directive, [True, False, False]) for directive in ("% d", "%.f")),
        *((directive, [False, False, False]) for directive in ("%", "%1", "%(name)")),
    ],
)
def test_patterns_match_nested_sets_of_directives(engine, directive, expected):
    patterns = [f"%{ARGUMENT_KEY}?{CONVERSION}", f"%{ARGUMENT_KEY}?{UNAMBIGUOUS_CONVERSION}", COMMON_DIRECTIVE]
    assert [engine.fullmatch(pattern, directive) is not None for pattern in patterns] == expected
