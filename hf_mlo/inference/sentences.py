"""Splits a text into units that are translated and units that are copied, and joins the results.

Some functions work on *atoms*: a list with one item per character or span. Its *skeleton* is a string of the same
length, so that offsets from a regular expression or from the sentence splitter are indices of atoms.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import regex
import sentencex

from hf_mlo.text.spans import Fragments, Span, join_fragments, join_original_text, join_plain_text, merge_adjacent_text
from hf_mlo.text.words import needs_no_space

INVISIBLE_TEXT = regex.compile(r"[\s\p{Cf}\p{Cc}\p{Default_Ignorable_Code_Point}]*+")
# Languages that write "3rd" as "3.", which sentencex recognizes only before a month.
_LANGUAGES_WITH_ORDINAL_DOT = frozenset(
    [
        "bs",
        "cs",
        "da",
        "de",
        "et",
        "eu",
        "fi",
        "fo",
        "hr",
        "hu",
        "is",
        "lb",
        "lv",
        "nb",
        "nn",
        "no",
        "pl",
        "sk",
        "sl",
        "sr",
        "tr",
    ]
)
_TRAILING_ORDINAL = regex.compile(r"(?<![\d.,:])\d{1,3}\.\s*\Z")
_LABEL = regex.compile(r"\W*(?:\w+ )?\d{1,3}\.\s*|\W*\p{Lu}\w?\.\s*")  # "1.", "Step 2." or "Dr."
_BULLETS = regex.compile(r"(?:[-*•–>#]++ ++)*+")
_LIST_NUMBER = regex.compile(r"\d{1,2}[.)] ")
_SPACE = regex.compile(r"[\s\p{Cs}]")
_PUNCTUATION = regex.compile(r"[\s\p{P}\p{S}\p{Cf}]")
_LETTER = regex.compile(r"\p{L}")
# In order of preference: after a comma, after a space, between graphemes, anywhere.
_CHUNK_BOUNDARIES = (r"(?<=[,;:] |[，、；])", r"(?<= )", r"(?!\p{M})", "")


class TextUnit(NamedTuple):
    """A part of a text that is either translated as one model input or copied."""

    fragments: Fragments
    is_copied: bool = False


def split_into_units(fragments: Fragments, language: str, split_sentences: bool = True) -> Iterator[TextUnit]:
    """Yield the sentences, and as copied units the whitespace, breaks and markup that surround them."""
    has_spans = any(isinstance(fragment, Span) for fragment in fragments)
    # A model may be trained to translate bare numbers, but a number between placeholders is copied.
    is_translatable = str.isalpha if has_spans else str.isalnum
    for is_break, group in groupby(fragments, lambda fragment: isinstance(fragment, Span) and fragment.kind == "break"):
        if is_break:
            yield TextUnit(list(group), is_copied=True)
            continue
        atoms, skeleton = _split_into_atoms(group)
        boundaries = _find_sentence_boundaries(skeleton, language) if split_sentences else []
        for start, end in pairwise([0, *boundaries, len(atoms)]):
            list_number = _LIST_NUMBER.match(skeleton, end - len(skeleton[start:end].lstrip()), end)
            if list_number and not ("." in list_number[0] and language in _LANGUAGES_WITH_ORDINAL_DOT):
                yield TextUnit(merge_adjacent_text(atoms[start : list_number.end()]), is_copied=True)
                start = list_number.end()
            leading, sentence, trailing = _split_off_margins(atoms[start:end], skeleton[start:end])
            yield TextUnit(leading, is_copied=True)
            yield TextUnit(sentence, is_copied=not any(map(is_translatable, join_plain_text(sentence))))
            yield TextUnit(trailing, is_copied=True)


def split_off_whitespace(fragments: Fragments) -> tuple[Fragments, Fragments, Fragments]:
    """Return the leading whitespace, the content, and the trailing whitespace."""
    atoms, _ = _split_into_atoms(fragments)
    visible_indices = [index for index, atom in enumerate(atoms) if not join_fragments([atom]).isspace()]
    start, end = (visible_indices[0], visible_indices[-1] + 1) if visible_indices else (0, 0)
    return merge_adjacent_text(atoms[:start]), merge_adjacent_text(atoms[start:end]), merge_adjacent_text(atoms[end:])


def split_around_spans(sentence: Fragments) -> Iterator[TextUnit]:
    """Yield each run of words between spans as a separate unit, so that the model never sees a span."""
    for fragment in sentence:
        if isinstance(fragment, Span) or not _LETTER.search(fragment):
            yield TextUnit([fragment], is_copied=True)
            continue
        word_indices = [index for index, character in enumerate(fragment) if not _PUNCTUATION.match(character)]
        start, end = word_indices[0], word_indices[-1] + 1
        if needs_no_space(fragment[end : end + 1]):
            end += 1  # Translate punctuation such as "。", since the target language has its own.
        yield TextUnit([fragment[:start]], is_copied=True)
        yield TextUnit([fragment[start:end]])
        yield TextUnit([fragment[end:]], is_copied=True)


def split_into_chunks(sentence: Fragments, fits_model: Callable[[Fragments], bool]) -> Iterator[TextUnit]:
    """Bisect `sentence` recursively, at a comma or a space near the middle, until `fits_model` accepts each chunk."""
    atoms, skeleton = _split_into_atoms(sentence)
    if len(atoms) < 4 or fits_model(sentence):
        yield TextUnit(sentence, is_copied=not join_plain_text(sentence).strip())
        return
    quarter = len(atoms) // 4
    for pattern in _CHUNK_BOUNDARIES:
        if offsets := [match.start() for match in regex.compile(pattern).finditer(skeleton, quarter, 3 * quarter)]:
            break
    middle = min(offsets, key=lambda offset: abs(offset - 2 * quarter))
    for half in (slice(middle), slice(middle, None)):
        leading, content, trailing = _split_off_margins(atoms[half], skeleton[half])
        yield TextUnit(leading, is_copied=True)
        yield from split_into_chunks(content, fits_model)
        yield TextUnit(trailing, is_copied=True)


def join_units(translated_units: Iterable[tuple[TextUnit, Fragments]]) -> Fragments:
    """Concatenate the units' translations, inserting the spaces that a source script without spaces omits."""
    result: Fragments = []
    last_source_character = last_target_character = ""
    nonempty_units = [(unit, translation) for unit, translation in translated_units if any(unit.fragments)]
    for index, (unit, translation) in enumerate(nonempty_units):
        source, target = join_original_text(unit.fragments), join_fragments(translation)
        next_units = nonempty_units[index + 1 : index + 4]
        is_followed = any(join_original_text(next_unit.fragments).strip() for next_unit, _ in next_units)
        if not unit.is_copied and source[-1:].isalnum() and is_followed:
            translation = _remove_final_period(translation)  # The model ended a sentence that continues.
        if not target.strip() and len(nonempty_units) > 1:  # An omission inside a paragraph would go unnoticed.
            translation, target = unit.fragments, join_fragments(unit.fragments)
        if _needs_added_space(last_source_character, last_target_character, source[:1], target[:1]):
            result.append(" ")
        result += translation
        last_source_character = source[-1:] or last_source_character
        last_target_character = join_fragments(translation)[-1:] or last_target_character
    return merge_adjacent_text(result)


def _needs_added_space(source_left: str, target_left: str, source_right: str, target_right: str) -> bool:
    """Decide from the characters on both sides of a boundary between units, in the source and in the translation."""
    if not (needs_no_space(source_left) or needs_no_space(source_right)):
        return False
    return (
        (target_left.isalnum() or target_left in (".", "!", "?", ",", ";", ":"))
        and target_right.isalnum()
        and not any(map(needs_no_space, target_left + target_right))
    )


def _remove_final_period(fragments: Fragments) -> Fragments:
    last_fragment = fragments[-1] if fragments else ""
    return [*fragments[:-1], last_fragment.rstrip(".。").rstrip()] if isinstance(last_fragment, str) else fragments


def _split_into_atoms(fragments: Iterable[str | Span]) -> tuple[Fragments, str]:
    """Return the atoms and their skeleton."""
    atoms: Fragments = [
        atom for fragment in fragments for atom in (fragment if isinstance(fragment, str) else [fragment])
    ]
    return atoms, "".join(map(_get_skeleton_character, atoms))


def _get_skeleton_character(atom: str | Span) -> str:
    """A span's character never ends a sentence. A closing tag is a space, so it stays with the preceding sentence."""
    if isinstance(atom, str):
        return atom
    return " " if atom.kind == "markup" and not atom.opens else "X"


def _find_sentence_boundaries(text: str, language: str) -> list[int]:
    """Return the start offset of every sentence except the first."""
    # sentencex can crash on a multi-byte space.
    sentences = sentencex.get_sentence_boundaries(language or "en", _SPACE.sub(" ", text))
    boundaries, start = [], 0
    for end in (sentence["start_index"] for sentence in sentences[1:]):
        sentence = text[start:end]
        ends_in_ordinal = language in _LANGUAGES_WITH_ORDINAL_DOT and _TRAILING_ORDINAL.search(sentence[-20:])
        if not (ends_in_ordinal or _LABEL.fullmatch(sentence)):
            boundaries.append(end)
            start = end
    return boundaries


def _split_off_margins(atoms: Fragments, skeleton: str) -> tuple[Fragments, Fragments, Fragments]:
    """Return the leading margin, the content, and the trailing margin.

    A margin consists of bullets, invisible characters, and markup whose paired tag is not inside the content.
    """
    spans = {index: atom for index, atom in enumerate(atoms) if isinstance(atom, Span)}
    opening_indices = {span.opens: index for index, span in spans.items() if span.opens}
    paired_indices = {
        index: opening_indices[span.closes] for index, span in spans.items() if span.closes in opening_indices
    }
    paired_indices |= {opening: closing for closing, opening in paired_indices.items()}

    def is_margin(index: int) -> bool:
        if index not in spans:
            return bool(INVISIBLE_TEXT.fullmatch(skeleton[index]))
        return spans[index].kind == "markup" and not start < paired_indices.get(index, start) < end - 1

    start, end = 0, len(atoms)
    while start < end:
        if bullets := _BULLETS.match(skeleton, start, end)[0]:
            start += len(bullets.rstrip())
        elif is_margin(start):
            start += 1
        elif is_margin(end - 1):
            end -= 1
        else:
            break
    return merge_adjacent_text(atoms[:start]), merge_adjacent_text(atoms[start:end]), merge_adjacent_text(atoms[end:])
