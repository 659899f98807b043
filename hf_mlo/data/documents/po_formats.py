"""The format-string syntaxes that a PO entry's flags declare. A translation must have its source's directives."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count

from hf_mlo.data.documents.base import UnfillableError
from hf_mlo.text.printf import ARGUMENT_KEY, COMMON_DIRECTIVE, CONVERSION
from hf_mlo.text.spans import Fragments, Span


@dataclass(frozen=True)
class FormatSyntax:
    """The syntax of one programming language's format strings.

    Attributes:
        directive_pattern: A regular expression with the groups `key` and `type`.
        doubled_characters: Special characters that are escaped by doubling, as `%%` is.
        reserved_characters: Special characters that cannot be escaped, and may occur only in a directive.
        requires_all_arguments: True if a string, even a plural form, must use every positional argument.
    """

    directive_pattern: str
    doubled_characters: str = ""
    reserved_characters: str = ""
    requires_all_arguments: bool = False

    @property
    def token_pattern(self) -> re.Pattern[str]:
        """Matches an escape, a directive, or in the group `unescaped` any other special character."""
        escapes = [re.escape(character * 2) for character in self.doubled_characters]
        special = "|".join(map(re.escape, self.doubled_characters + self.reserved_characters)) or "(?!)"
        return re.compile("|".join([*escapes, self.directive_pattern, f"(?P<unescaped>{special})"]))

    def find_directives(self, text: str) -> list[re.Match[str]]:
        return [match for match in self.token_pattern.finditer(text) if match["type"] is not None]

    def parse_arguments(self, text: str) -> set[tuple[str, str]]:
        """Return the name or 1-based position of each argument, with its conversion."""
        positions = count(1)
        return {
            ((match["key"] or str(next(positions))).rstrip("$"), match["type"]) for match in self.find_directives(text)
        }

    def has_unescaped_character(self, text: str) -> bool:
        return any(match["unescaped"] for match in self.token_pattern.finditer(text))

    def is_compatible(self, translation: str, source: str) -> bool:
        """Return True if both take the same arguments, and `translation` is no less well-formed than `source`."""
        if self.has_unescaped_character(translation) and not self.has_unescaped_character(source):
            return False
        return self.parse_arguments(translation) == self.parse_arguments(source)

    def escape_extra_characters(self, translation: str, source: str) -> str:
        """Double each special character that does not start one of the source's directives, as in "50 % de"."""
        remaining_directives = Counter(match[0] for match in self.find_directives(source))
        token_pattern, chunks, offset = self.token_pattern, [], 0
        while match := token_pattern.search(translation, offset):
            token, character = match[0], match[0][0]
            is_valid = token == character * 2 or remaining_directives[token] > 0
            remaining_directives[token] -= 1
            if is_valid or character not in self.doubled_characters:
                chunks.append(translation[offset : match.end()])
                offset = match.end()
            else:
                chunks.append(translation[offset : match.start()] + character * 2)
                offset = match.start() + 1
        return "".join(chunks) + translation[offset:]


_PRINTF = rf"%(?P<key>{ARGUMENT_KEY})?(?P<type>{CONVERSION})"
_BRACES = r"\{(?P<key>[\w.\[\]]*)(?P<type>)(?:[!:,](?:[^{}]|\{[^{}]*\})*)?\}"
_RUBY = rf"%(?P<key>\d+\$|<\w+>|\{{\w+\}})?(?P<type>(?<=\}})|{CONVERSION})"
_GCC = r"%(?P<key>\d+\$)?(?P<type>[<>']|[q+#lw]*(?:\.\*|\.\d+)?[a-zA-Z])"
_BOOST = rf"%(?P<key>\d+(?=%)|\d+\$)?(?P<type>(?<=\d)%|\|[^|]*\||{CONVERSION})"
_SHELL = r"\$(?P<brace>\{)?(?P<key>[A-Za-z_][A-Za-z_\d]*)(?P<type>)(?(brace)\})"
# The keys are the NAME of gettext's `NAME-format` flags.
_SYNTAXES = {
    name: syntax
    for names, syntax in {
        "c objc awk d elisp go javascript java-printf librep lua object-pascal perl php tcl": FormatSyntax(
            _PRINTF, "%"
        ),
        "python": FormatSyntax(_PRINTF, "%", requires_all_arguments=True),
        "ruby": FormatSyntax(_RUBY, "%", requires_all_arguments=True),
        "gcc-internal gfc-internal": FormatSyntax(_GCC, "%"),
        "boost": FormatSyntax(_BOOST, "%"),
        "python-brace csharp c++ rust": FormatSyntax(_BRACES, "{}"),
        "java": FormatSyntax(_BRACES, "'", reserved_characters="{}"),
        "perl-brace": FormatSyntax(r"\{(?P<key>[A-Za-z_]\w*)(?P<type>)\}"),
        "qt qt-plural kde kde-kuit": FormatSyntax(r"%L?(?P<key>\d\d?|n)(?P<type>)"),
        "smalltalk ycp": FormatSyntax(r"%(?P<key>[1-9])(?P<type>)", "%"),
        "sh": FormatSyntax(_SHELL, reserved_characters="$"),
        "lisp scheme": FormatSyntax(r"~(?P<key>)(?P<type>(?:[-+\d,#vV]|'.)*[:@]*[^\s~])", "~"),
    }.items()
    for name in names.split()
}
# The syntaxes to assume for an entry without a format flag.
_DEFAULT_SYNTAXES = [_SYNTAXES[name] for name in ("c", "python-brace", "qt")]
# `Translator` recognizes these without a flag. Extracting them here would split a tag or URL that contains them.
_COMMON_PLACEHOLDER = re.compile(rf"{COMMON_DIRECTIVE}|\{{.*\}}")
_TAG_OR_URL = re.compile(r"(?<!%)<[a-zA-Z][^<>=]*+=[^<>]*+>|://\S+")


def get_format_syntaxes(flags: Iterable[str]) -> list[FormatSyntax]:
    names = (flag.removeprefix("possible-").removesuffix("-format") for flag in sorted(flags))
    return [_SYNTAXES[name] for name in names if name in _SYNTAXES]


def extract_directives(source: str, syntaxes: Sequence[FormatSyntax]) -> Fragments:
    """Split `source`, with a span for each directive that is recognizable only from a flag, such as `% d` or `~A`."""
    searchable_text = _TAG_OR_URL.sub(lambda match: "\0" * len(match[0]), source)
    directives = (match for syntax in syntaxes for match in syntax.find_directives(searchable_text))
    fragments: Fragments = []
    offset = 0
    for match in sorted(directives, key=re.Match.start):
        start, end = match.span()
        if start >= offset and not _COMMON_PLACEHOLDER.fullmatch(match[0]):
            fragments += [source[offset:start], Span(source[start:end], in_order=not match["key"])]
            offset = end
    return [fragment for fragment in (*fragments, source[offset:]) if fragment]


def escape_translation(translation: str, source: str, syntaxes: Sequence[FormatSyntax]) -> str:
    """Escape `translation` so that it takes the arguments of `source`, or raise an `UnfillableError`."""
    for syntax in syntaxes:
        if not syntax.is_compatible(translation, source):
            translation = syntax.escape_extra_characters(translation, source)
        if not syntax.is_compatible(translation, source):
            raise UnfillableError("the translation's format directives differ from the source's")
    return translation


def can_use_singular(singular: str, plural: str, syntaxes: Sequence[FormatSyntax], *, is_only_for_one: bool) -> bool:
    """Return True if the plural form for n = 1 can be translated from `singular`.

    `singular` may omit an argument of `plural` only if no other n selects that form (`is_only_for_one`).
    """
    if not syntaxes and not is_only_for_one:
        syntaxes = _DEFAULT_SYNTAXES
    for syntax in syntaxes:
        singular_arguments, plural_arguments = syntax.parse_arguments(singular), syntax.parse_arguments(plural)
        has_positional_arguments = any(key.isdigit() for key, _ in plural_arguments)
        needs_all = not is_only_for_one or (syntax.requires_all_arguments and has_positional_arguments)
        if not (singular_arguments == plural_arguments if needs_all else singular_arguments <= plural_arguments):
            return False
    return True
