"""Translates a sentence so that its spans are preserved, with a fallback for a model that corrupts them.

The attempts are: the sentence with masks for its spans, the sentence unmasked, and each fragment between the spans.
Since an attempt depends on the output of the previous one, each sentence is a coroutine (`TranslationTask`).
`run_tasks` advances many tasks in lockstep, so that they share each batch.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from hf_mlo.inference.engines.base import EngineOutput
from hf_mlo.inference.quality_checks import QualityWarning, check_engine_output, check_translated_text
from hf_mlo.inference.sentences import TextUnit, join_units, split_around_spans
from hf_mlo.inference.span_checks import are_spans_intact, remove_spurious_placeholders
from hf_mlo.inference.symbols import SymbolSpan
from hf_mlo.text.masks import MaskedSource, remove_stray_masks
from hf_mlo.text.spans import Fragments, get_spans, join_fragments, join_original_text, join_plain_text, locate_spans


@dataclass
class TaskResult:
    """The translations of a text or a part of it.

    Attributes:
        candidates: The translations, best first.
        scores: One score per candidate. Empty if the text was copied or came from the memory.
        log_prob_per_token: Of the best candidate. For several sentences, the minimum.
    """

    candidates: list[Fragments]
    scores: list[float] = field(default_factory=list)
    warnings: list[QualityWarning] = field(default_factory=list)
    log_prob_per_token: float = 0.0
    is_from_memory: bool = False


type _Coroutine[Result] = Generator[list[str], list[EngineOutput], Result]
type TranslationTask = _Coroutine[TaskResult]
"""Yields the texts that it needs translated, and is sent the engine's output for each."""


class _Attempt(NamedTuple):
    model_input: str
    restore_spans: Callable[[str], Fragments | None]
    """Converts a hypothesis to fragments. Returns None unless each span occurs exactly once."""


def translate_sentence(sentence: Fragments, reserved_characters: str) -> TranslationTask:
    """Return the valid hypotheses of the first attempt that has any, or else translate fragment by fragment."""
    needs_validation = bool(get_spans(sentence) or reserved_characters)
    for attempt in _list_attempts(sentence):
        [output] = yield [attempt.model_input]
        valid_hypotheses = [
            (candidate, score)
            for candidate, score in zip(map(attempt.restore_spans, output.texts), output.scores, strict=True)
            if candidate is not None
            and (not needs_validation or are_spans_intact(sentence, candidate, reserved_characters))
        ]
        if valid_hypotheses:
            # Pad with the last valid hypothesis, so that every sentence has `n_best` of them.
            valid_hypotheses += valid_hypotheses[-1:] * (len(output.texts) - len(valid_hypotheses))
            candidates = [candidate for candidate, _ in valid_hypotheses]
            return _build_result(sentence, candidates, [score for _, score in valid_hypotheses], output)
    return (yield from _translate_around_spans(sentence, reserved_characters))


def prepend_prefix(prefix: str, task: TranslationTask) -> TranslationTask:
    """Run `task` with `prefix` before each text that it sends to the model."""
    try:
        texts = next(task)
        while True:
            texts = task.send((yield [prefix + text for text in texts]))
    except StopIteration as stop:
        return stop.value


def join_tasks(units: Sequence[TextUnit], tasks: Sequence[TranslationTask]) -> TranslationTask:
    """Run one task per unit, and concatenate the translations.

    The k-th candidate consists of each unit's k-th candidate, and its score is the mean of their scores.
    """
    results = yield from _gather_tasks(tasks)
    scored_results = [result for result in results if result.scores]
    ranks = range(max((len(result.candidates) for result in results), default=1))
    return TaskResult(
        candidates=[
            join_units(zip(units, (_get_candidate(result, rank) for result in results), strict=True)) for rank in ranks
        ],
        scores=[fmean(result.scores[rank] for result in scored_results) for rank in ranks] if scored_results else [],
        warnings=list(dict.fromkeys(warning for result in results for warning in result.warnings)),
        log_prob_per_token=min((result.log_prob_per_token for result in results), default=0.0),
        is_from_memory=not scored_results and any(result.is_from_memory for result in results),
    )


def run_tasks(
    tasks: Iterable[TranslationTask], translate_texts: Callable[[list[str]], list[EngineOutput]]
) -> list[TaskResult]:
    """Run `tasks` to completion, with one call of `translate_texts` per round of requests."""
    coroutine = _gather_tasks(list(tasks))
    try:
        texts = next(coroutine)
        while True:
            texts = coroutine.send(translate_texts(texts))
    except StopIteration as stop:
        return stop.value


def _gather_tasks(tasks: Sequence[TranslationTask]) -> _Coroutine[list[TaskResult]]:
    """Advance all `tasks` in lockstep, yielding the concatenation of their requests."""
    results: dict[int, TaskResult] = {}
    responses: dict[int, list[EngineOutput] | None] = dict.fromkeys(range(len(tasks)))
    while responses:
        requests = {}
        for index, response in responses.items():
            try:
                requests[index] = next(tasks[index]) if response is None else tasks[index].send(response)
            except StopIteration as stop:
                results[index] = stop.value
        if not requests:
            break
        outputs = iter((yield [text for texts in requests.values() for text in texts]))
        responses = {index: [next(outputs) for _ in texts] for index, texts in requests.items()}
    return [results[index] for index in range(len(tasks))]


def _list_attempts(sentence: Fragments) -> list[_Attempt]:
    spans, masked, unmasked_text = get_spans(sentence), MaskedSource(sentence), join_original_text(sentence)

    def restore_masked_spans(hypothesis: str) -> Fragments | None:
        if not spans:
            hypothesis = remove_stray_masks(hypothesis, masked.text)
        return masked.unmask(hypothesis) if masked.has_each_mask_once(hypothesis) else None

    def locate_unmasked_spans(hypothesis: str) -> Fragments | None:
        return locate_spans(spans, remove_stray_masks(hypothesis, unmasked_text))

    masked_attempt = _Attempt(masked.text, restore_masked_spans)
    if not (spans and all(span.text for span in spans)):
        return [masked_attempt]
    # A model that was not trained on masks may have learned to copy the placeholders themselves.
    unmasked_attempt = _Attempt(unmasked_text, locate_unmasked_spans)
    if all(isinstance(span, SymbolSpan) for span in spans):
        return [unmasked_attempt, masked_attempt]
    return [masked_attempt, unmasked_attempt]


def _translate_around_spans(sentence: Fragments, reserved_characters: str) -> TranslationTask:
    units = list(split_around_spans(sentence))
    result = yield from join_tasks(units, [_translate_fragment(unit, reserved_characters) for unit in units])
    span_texts = dict.fromkeys(span.text or "an inline code" for span in get_spans(sentence))
    description = ", ".join(span_texts) or "the placeholders"
    result.warnings.insert(0, QualityWarning("fallback", f"translated in fragments, around {description[:80]}"))
    return result


def _translate_fragment(unit: TextUnit, reserved_characters: str) -> TranslationTask:
    if unit.is_copied:
        return TaskResult([unit.fragments])
    source = join_fragments(unit.fragments)
    [output] = yield [source]
    added_period = "." if source[-1].isalnum() else ""
    candidates: list[Fragments] = []
    for hypothesis in output.texts:
        text = remove_spurious_placeholders(remove_stray_masks(hypothesis, source), source, reserved_characters)
        candidates.append([text.rstrip(added_period) or source])  # An untranslated fragment beats an omitted one.
    return _build_result(unit.fragments, candidates, output.scores, output)


def _build_result(
    source: Fragments, candidates: list[Fragments], scores: list[float], output: EngineOutput
) -> TaskResult:
    warnings = [
        *check_translated_text(join_plain_text(source), join_plain_text(candidates[0])),
        *check_engine_output(output),
    ]
    return TaskResult(candidates, scores, warnings, output.log_prob_per_token)


def _get_candidate(result: TaskResult, rank: int) -> Fragments:
    """Return the candidate at `rank`, or the last one if `result` has fewer."""
    return result.candidates[min(rank, len(result.candidates) - 1)]
