"""`Translator`: translates raw text, returning one translation per input."""

import logging
import re
from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from hf_mlo.errors import UsageError
from hf_mlo.inference.engines.base import Engine
from hf_mlo.inference.engines.exported_engine import ExportedEngine
from hf_mlo.inference.engines.exported_model import ExportedModel
from hf_mlo.inference.fallback import TaskResult, run_tasks
from hf_mlo.inference.pair_files import PathOrMapping
from hf_mlo.inference.planner import Planner
from hf_mlo.inference.quality_checks import SEVERITY_BY_REASON, QualityWarning
from hf_mlo.text.spans import Fragments, Span, get_spans, join_fragments, merge_adjacent_text
from hf_mlo.tokenization.language_tags import get_task_prefixes
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.utils.filenames import is_export
from hf_mlo.utils.limits import check_flag_limits

# An export must translate without torch, so the modules that need it are imported inside functions.
if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from hf_mlo.generation.ensemble import Ensemble

logger = logging.getLogger(__name__)

type _Model = PreTrainedModel | Ensemble | ExportedModel
type _Pattern = str | re.Pattern[str]

# Inputs are read ahead in windows of this many batches, and sorted by length within a window.
_BATCHES_PER_WINDOW = 16
_LOG_MESSAGES_BY_REASON = {
    "fallback": "were translated in fragments, because the model did not preserve their placeholders or terms",
    "unknown characters": "have characters outside the model's vocabulary",
}


class Translation(NamedTuple):
    text: str
    score: float  # The log-probability divided by `length ** length_penalty`.


class CheckedTranslation(NamedTuple):
    """The result of `Translator.check` for one text.

    Attributes:
        translations: Best first.
        doubts: The quality warnings, most severe first. Each has a `reason` and a `detail`.
        urgency: The priority for human review; higher is more urgent.
        fragments: The best translation. If the source was a list of fragments, it contains the source's `Span` objects.
    """

    translations: list[Translation]
    doubts: list[QualityWarning]
    urgency: float
    is_from_memory: bool
    fragments: Fragments


class Translator:
    """Translates with any encoder-decoder model, applying the prefix, tags and preprocessing saved with it.

    A text is translated sentence by sentence, and keeps its spacing, placeholders, tags, addresses and symbols.

    Each method takes `batch_size`, `split_sentences` and any `GenerationConfig` setting, such as `num_beams`, which
    defaults to the model's saved value. A blank input gives a blank output.

    Args:
        glossary: Terms and their translations: a corpus, a TBX file or a mapping.
        memory: Segments and their approved translations, in the same formats.
        protect: Regular expressions that match additional text to copy unchanged.
        encoding: The encoding of the `glossary` and `memory` files, if it is not UTF-8.
    """

    def __init__(
        self,
        model: _Model,
        tokenizer: "TokenizerPair | PreTrainedTokenizerBase",
        *,
        glossary: PathOrMapping | None = None,
        memory: PathOrMapping | None = None,
        protect: _Pattern | Iterable[_Pattern] = (),
        encoding: str | None = None,
    ) -> None:
        self._model = model
        tokenizers = tokenizer if isinstance(tokenizer, TokenizerPair) else TokenizerPair(tokenizer)
        self._engine = _create_engine(model, tokenizers)
        patterns = [protect] if isinstance(protect, str | re.Pattern) else protect or ()
        self._planner = Planner(self._engine, glossary, memory, patterns, encoding)

    @property
    def model(self) -> _Model:
        return self._model

    @property
    def tokenizers(self) -> TokenizerPair:
        return self._engine.tokenizers

    @property
    def languages(self) -> tuple[str | None, str | None]:
        """The source and target language, or None where neither the model nor its prefix specifies one."""
        return self.tokenizers.languages

    @classmethod
    def from_pretrained(
        cls,
        path_or_repo: str | Path,
        *,
        ensemble: str | Path | Iterable[str | Path] = (),
        device: "str | torch.device | None" = None,
        dtype: "str | torch.dtype | None" = None,
        source_lang: str | None = None,
        target_lang: str | None = None,
        source_prefix: str | None = None,
        glossary: PathOrMapping | None = None,
        memory: PathOrMapping | None = None,
        protect: _Pattern | Iterable[_Pattern] = (),
        encoding: str | None = None,
        **hub_kwargs: Any,
    ) -> Self:
        """Load a model or an export.

        Args:
            ensemble: Additional models with the same vocabulary, whose probabilities are averaged.
            device: Defaults to the GPU if there is one.
            dtype: Defaults to the saved one, except that a CPU runs half-precision weights in float32.
            source_lang, target_lang, source_prefix: Override the saved values.
        """
        names = [path_or_repo, *([ensemble] if isinstance(ensemble, str | Path) else ensemble)]
        direction = {"source_lang": source_lang, "target_lang": target_lang, "source_prefix": source_prefix}
        models: list[Any] = []
        tokenizer_pairs = []
        for name in names:
            if is_export(directory := Path(name, hub_kwargs.get("subfolder") or "")):
                if len(names) > 1:
                    raise UsageError(f"{name} is an export, which cannot join an ensemble. Pass the original model.")
                models.append(ExportedModel(directory, device, dtype))
            else:
                from hf_mlo.inference.engines.torch_engine import load_model_onto_device

                models.append(load_model_onto_device(str(name), device, dtype, **hub_kwargs))
            prefixes = get_task_prefixes(models[-1].config)
            tokenizer_pairs.append(TokenizerPair.from_pretrained(name, prefixes=prefixes, **direction, **hub_kwargs))

        model = models[0]
        if len(models) > 1:
            from hf_mlo.inference.engines.ensembles import build_ensemble

            model = build_ensemble(names, models, tokenizer_pairs)
        return cls(model, tokenizer_pairs[0], glossary=glossary, memory=memory, protect=protect, encoding=encoding)

    def __call__(self, texts: Iterable[str], **settings: Any) -> list[str]:
        """Return the best translation of each text."""
        return [translations[0].text for translations in self.stream(texts, **settings)]

    def stream(
        self, texts: Iterable[str], *, n_best: int = 1, batch_size: int = 64, **settings: Any
    ) -> Iterator[list[Translation]]:
        """Yield the `n_best` translations of each text, best first, reading at most 16 batches ahead.

        With a `batch_size` of 1, each result is yielded before the next text is read. Truncation, unknown characters
        and use of the fallback are logged as warnings.
        """
        for results in self._translate_windows(texts, n_best, batch_size, **settings):
            for reason, message in _LOG_MESSAGES_BY_REASON.items():
                if line_numbers := _find_lines_with_reason(reason, results):
                    logger.warning(f"Line(s) {', '.join(map(str, line_numbers))} {message}.")
            yield from (result.translations for result in results.values())

    def check(
        self, texts: Iterable[str | Fragments], *, n_best: int = 1, batch_size: int = 64, **settings: Any
    ) -> Iterator[CheckedTranslation]:
        """Like `stream`, but yield each text's translations together with their quality warnings."""
        for results in self._translate_windows(texts, n_best, batch_size, **settings):
            yield from results.values()

    def _translate_windows(
        self,
        texts: Iterable[str | Fragments],
        n_best: int,
        batch_size: int,
        split_sentences: bool = True,
        **settings: Any,
    ) -> Iterator[dict[int, CheckedTranslation]]:
        """Yield the results for each window of `texts`, by 1-based line number."""
        check_flag_limits({"n_best": n_best, "batch_size": batch_size})
        config = self._engine.resolve_settings(n_best, **settings)
        numbered_texts = enumerate([texts] if isinstance(texts, str) else texts, start=1)
        window_size = 1 if batch_size == 1 else batch_size * _BATCHES_PER_WINDOW
        for window in batched(numbered_texts, window_size):
            sources = {line_number: _convert_to_fragments(text, line_number) for line_number, text in window}
            task_results = run_tasks(
                [self._planner.translate_text(source, split_sentences) for source in sources.values()],
                lambda sentences: self._engine.translate(sentences, config, n_best, batch_size),
            )
            results = {
                line_number: _build_checked_translation(task_result, source, n_best)
                for (line_number, source), task_result in zip(sources.items(), task_results, strict=True)
            }
            # The warnings cite line numbers, which do not apply to a document's segments.
            if not any(isinstance(text, list) for _, text in window):
                _warn_about_length_limits(results, config.max_length)
            yield results


def _create_engine(model: _Model, tokenizers: TokenizerPair) -> Engine[Any]:
    if isinstance(model, ExportedModel):
        return ExportedEngine(model, tokenizers)
    from hf_mlo.inference.engines.torch_engine import TorchEngine

    return TorchEngine(model, tokenizers)


def _convert_to_fragments(text: object, line_number: int) -> Fragments:
    if isinstance(text, str):
        return [text]
    if isinstance(text, list) and all(isinstance(fragment, str | Span) for fragment in text):
        return text
    raise UsageError(f"Input {line_number} must be a string; got {text!r}.")


def _build_checked_translation(result: TaskResult, source: Fragments, n_best: int) -> CheckedTranslation:
    translations = list(map(Translation, map(join_fragments, result.candidates), result.scores or [0.0]))
    translations += translations[-1:] * (n_best - len(translations))
    warnings = sorted(result.warnings, key=lambda warning: -SEVERITY_BY_REASON[warning.reason])
    severity = sum(SEVERITY_BY_REASON[reason] for reason in {warning.reason for warning in warnings})
    # Only the caller's spans remain objects. Those that the planner found become text again.
    source_spans = set(get_spans(source))
    fragments = merge_adjacent_text(
        fragment if fragment in source_spans else join_fragments([fragment]) for fragment in result.candidates[0]
    )
    urgency = severity - result.log_prob_per_token
    return CheckedTranslation(translations, warnings, urgency, result.is_from_memory, fragments)


def _find_lines_with_reason(reason: str, results: dict[int, CheckedTranslation]) -> list[int]:
    return [
        line_number
        for line_number, result in results.items()
        if any(warning.reason == reason for warning in result.doubts)
    ]


def _warn_about_length_limits(results: dict[int, CheckedTranslation], max_length: int) -> None:
    for line_number, result in results.items():
        for warning in result.doubts:
            if warning.reason == "too long":
                logger.warning(f"Line {line_number} is too long: {warning.detail}. Split it into sentences.")
    if truncated_lines := _find_lines_with_reason("cut", results):
        logger.warning(
            f"{len(truncated_lines)} translation(s) reached the limit of {max_length} tokens and may be truncated, the "
            f"first on line {truncated_lines[0]}. `max_length` sets the limit."
        )
