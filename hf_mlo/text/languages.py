"""Normalizing the language codes that corpora and models use."""

import re
from functools import cache

_DEPRECATED_TWO_LETTER_CODES = {"in": "id", "iw": "he", "ji": "yi"}
# Saved runs and models depend on what each code normalizes to, so these two tables correct Babel's aliases.
# Babel lacks the first three, by which FLORES-200 names a standard variety, and merges the others into other languages.
_ALIAS_OVERRIDES = {"fuv": "ff", "pbt": "ps", "quy": "qu", "hbs": "sh", "tgl": "tl", "twi": "tw"}
# Deprecated codes and individual languages that Babel merges into a two-letter code, but models may tag separately.
_IGNORED_ALIASES = "adp cls cwd drh esk fuc ike kng kpv mol ojg pbu prp quz scc scr src zyb"


def get_primary_language(code: str) -> str:
    """Return the language without region or script, as its ISO 639-1 code if it has one: `zho_Hans` gives `zh`."""
    subtag = re.split(r"[-_.@]", code.strip().lower(), maxsplit=1)[0]
    aliases = _load_three_letter_aliases() if len(subtag) == 3 else _DEPRECATED_TWO_LETTER_CODES
    return aliases.get(subtag, subtag)


@cache
def _load_three_letter_aliases() -> dict[str, str]:
    """Map ISO 639-2 codes, and the ISO 639-3 codes of standard varieties (cmn, arb, pes), to ISO 639-1 codes."""
    from babel.core import get_global  # Deferred: `MLOTrainer` must be importable without Babel.

    ignored_aliases = _IGNORED_ALIASES.split()
    aliases = {
        alias: code
        for alias, code in get_global("language_aliases").items()
        if len(code) == 2 and alias not in ignored_aliases
    }
    return aliases | _ALIAS_OVERRIDES
