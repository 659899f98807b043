"""The steps for one text: find its spans, look it up in the memory, split it, and translate each sentence."""

import re
from collections.abc import Iterable
from dataclasses import replace

import regex

from hf_mlo.inference.engines.base import Engine
from hf_mlo.inference.fallback import TaskResult, TranslationTask, join_tasks, prepend_prefix, translate_sentence
from hf_mlo.inference.glossary import Glossary, find_missing_terms
from hf_mlo.inference.memory import TranslationMemory
from hf_mlo.inference.pair_files import PathOrMapping, read_pairs
from hf_mlo.inference.quality_checks import QualityWarning
from hf_mlo.inference.sentences import (
    INVISIBLE_TEXT,
    TextUnit,
    split_into_chunks,
    split_into_units,
    split_off_whitespace,
)
from hf_mlo.inference.span_checks import count_placeholders, find_reserved_characters, replace_apostrophes_before_braces
from hf_mlo.inference.symbols import SymbolFinder
from hf_mlo.text.languages import get_primary_language
from hf_mlo.text.masks import MaskedSource
from hf_mlo.text.spans import (
    Fragments,
    LabelledFragments,
    Span,
    combine_finders,
    extract_enclosing_spans,
    extract_spans,
    find_placeholders,
    get_spans,
    join_fragments,
    join_original_text,
    make_regex_finder,
)
from hf_mlo.tokenization.language_tags import get_prefix_tags, is_t5
from hf_mlo.tokenization.pair import TokenizerPair

_LANGUAGE_TAG_PREFIX = regex.compile(r"(?:>>[^<>\s]+<<|<2[\w-]+>) *")
_T5_TASK_PREFIX = regex.compile(r"(?i)translate (?:from )?(?:\w+ )?to \w+: *")
# An upper bound on the language tags and the end token that a tokenizer adds.
_MAX_SPECIAL_TOKENS = 8


class Planner:
    """Creates the `TranslationTask` for each text. The arguments after `engine` are those of `Translator`."""

    def __init__(
        self,
        engine: Engine,
        glossary: PathOrMapping | None,
        memory: PathOrMapping | None,
        protect: Iterable[str | re.Pattern[str]],
        encoding: str | None,
    ) -> None:
        tokenizers = engine.tokenizers
        self._engine = engine
        self._source_language = get_primary_language(tokenizers.languages[0] or "")
        self._find_placeholders = combine_finders(find_placeholders, *map(make_regex_finder, protect))
        self._symbol_finder = SymbolFinder(tokenizers, self._source_language)
        self._glossary = self._memory = None
        if glossary is not None:
            self._glossary = Glossary(read_pairs(glossary, "Glossary", tokenizers.languages, encoding))
        if memory is not None:
            self._memory = TranslationMemory(read_pairs(memory, "Memory", tokenizers.languages, encoding, "all"))
        self._task_prefix_pattern = _get_task_prefix_pattern(tokenizers)

    def translate_text(self, source: Fragments, split_sentences: bool) -> TranslationTask:
        inline_codes, prefix = set(get_spans(source)), ""
        if not inline_codes:
            prefix, source = self._split_off_task_prefix(source)
            if INVISIBLE_TEXT.fullmatch(join_fragments(source)):
                return TaskResult([[""]])
        fragments = self._mark_spans(source)
        if self._memory:
            leading, content, trailing = split_off_whitespace(fragments)
            label = source.label if isinstance(source, LabelledFragments) else ""
            if result := self._look_up_in_memory(content, inline_codes, label):
                return replace(result, candidates=[[*leading, *result.candidates[0], *trailing]])
        units, length_warnings = self._split_text(fragments, split_sentences)
        reserved_characters = find_reserved_characters(fragments)
        tasks = [self._translate_unit(unit, inline_codes, reserved_characters) for unit in units]
        result = yield from prepend_prefix(prefix, join_tasks(units, tasks))
        result.warnings += length_warnings
        return result

    def _split_off_task_prefix(self, source: Fragments) -> tuple[str, Fragments]:
        """A text may start with a task prefix or a language tag, which then applies to each of its sentences."""
        if self._task_prefix_pattern and (match := self._task_prefix_pattern.match(join_fragments(source).lstrip())):
            return match[0], [match.string[match.end() :]]
        return "", source

    def _mark_spans(self, source: Fragments) -> Fragments:
        """Find placeholders, literals, glossary terms and symbols, in that order of precedence."""
        term_finders = [self._glossary] if self._glossary else []
        fragments = extract_enclosing_spans(source, self._find_placeholders)
        return extract_spans(fragments, self._symbol_finder.find_literals, *term_finders, self._symbol_finder)

    def _split_text(self, fragments: Fragments, split_sentences: bool) -> tuple[list[TextUnit], list[QualityWarning]]:
        """Return the units, and a warning if a sentence exceeds the model's input length."""
        units = list(split_into_units(fragments, self._source_language, split_sentences))
        if all(unit.is_copied or self._fits_model(unit.fragments) for unit in units):
            return units, []
        limit = f"the model reads at most {self._engine.max_source_length} tokens"
        if not split_sentences:
            return units, [QualityWarning("too long", f"{limit}, so the rest is not translated")]
        chunks: list[TextUnit] = []
        for unit in units:
            chunks += [unit] if unit.is_copied else split_into_chunks(unit.fragments, self._fits_model)
        return chunks, [QualityWarning("too long", f"{limit}, so a sentence was translated in chunks")]

    def _translate_unit(self, unit: TextUnit, inline_codes: set[Span], reserved_characters: str) -> TranslationTask:
        if unit.is_copied:
            result = TaskResult([unit.fragments])
        elif memory_result := self._look_up_in_memory(unit.fragments, inline_codes, is_partial_text=True):
            return memory_result
        else:
            result = yield from translate_sentence(unit.fragments, reserved_characters)
            result.candidates = [replace_apostrophes_before_braces(candidate) for candidate in result.candidates]
        if self._glossary and join_original_text(unit.fragments)[:1].isupper():
            result.candidates = [_capitalize_initial_term(candidate) for candidate in result.candidates]
        return result

    def _look_up_in_memory(
        self, source: Fragments, inline_codes: set[Span], label: str = "", is_partial_text: bool = False
    ) -> TaskResult | None:
        if not (self._memory and (match := self._memory.find_match(source, inline_codes, label))):
            return None
        translation, warnings = join_fragments(match.fragments), []
        expected, actual = count_placeholders(join_original_text(source)), count_placeholders(translation)
        if changed_placeholders := (expected - actual) + (actual - expected):
            if is_partial_text:  # The change was approved for a complete segment, not for a sentence of this text.
                return None
            warnings.append(QualityWarning("changed placeholder", ", ".join(changed_placeholders)))
        terms = (span.text for span in get_spans(source) if span.kind == "term")
        if missing_terms := find_missing_terms(terms, translation):
            warnings.append(QualityWarning("missing term", ", ".join(missing_terms)))
        if match.has_conflicts:
            warnings.append(QualityWarning("several in memory", "the last translation was used"))
        return TaskResult([match.fragments], warnings=warnings, is_from_memory=True)

    def _fits_model(self, sentence: Fragments) -> bool:
        text = MaskedSource(sentence).text
        # An upper bound from the byte count avoids tokenizing most sentences twice.
        byte_count = len((self._engine.tokenizers.source_prefix + text).encode(errors="replace"))
        max_token_count = 2 * byte_count + _MAX_SPECIAL_TOKENS
        return max_token_count <= self._engine.max_source_length or self._engine.fits_source_limit(text)


def _get_task_prefix_pattern(tokenizers: TokenizerPair) -> regex.Pattern[str] | None:
    if get_prefix_tags(tokenizers.source):
        return _LANGUAGE_TAG_PREFIX
    if is_t5(tokenizers.source) and not tokenizers.source_prefix:
        return _T5_TASK_PREFIX
    return None


def _capitalize_initial_term(fragments: Fragments) -> Fragments:
    """Capitalize a glossary term that starts a sentence, unless it already has capitals, as "iPhone" does."""
    first_fragment = fragments[0] if fragments else ""
    if isinstance(first_fragment, Span) and first_fragment.kind == "term" and first_fragment.text.islower():
        return [first_fragment.text[0].title() + first_fragment.text[1:], *fragments[1:]]
    return fragments
