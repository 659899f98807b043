"""The starting model's translations of each test set. They are saved with the run, so a resume reuses them."""

import json
import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers import PreTrainedModel

from hf_mlo.config.model_arguments import ModelArguments
from hf_mlo.data.cache import compute_hash
from hf_mlo.errors import UsageError
from hf_mlo.generation.generate import generate_in_batches, resolve_generation_config
from hf_mlo.metrics.scores import compute_score, format_score
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.pipeline.evaluation.evaluation_set import EvaluationSet, decode_translations, get_start_token_overrides
from hf_mlo.pipeline.evaluation.generation_config import resolve_final_config
from hf_mlo.pipeline.evaluation.results import write_lines
from hf_mlo.pipeline.evaluation.search_constraints import remove_same_constraints
from hf_mlo.pipeline.model_setup import build_model
from hf_mlo.tokenization.arguments import TokenizerArguments
from hf_mlo.tokenization.encoding import encode_sources
from hf_mlo.tokenization.files import read_config
from hf_mlo.tokenization.language_tags import get_task_prefixes
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.training.trainer import MLOTrainer
from hf_mlo.utils.filenames import BASELINE_KEYS_FILE, BASELINE_PREDICTIONS_FILE, format_test_set_filename
from hf_mlo.utils.format_version import check_format_version
from hf_mlo.utils.text_io import open_text_atomically

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1

type Baselines = dict[EvaluationSet, list[str]]


@dataclass(frozen=True)
class StartingModel:
    """The saved model that a run fine-tunes.

    Attributes:
        model_args: How to load it. The run's own instance may have another vocabulary or config, or be trained.
        weights_digest: The digest of its weights in the run record.
        new_tag_ids: The language tags that the run adds, and that this model therefore lacks.
    """

    model_args: ModelArguments
    tokenizer_args: TokenizerArguments
    weights_digest: str
    new_tag_ids: Collection[int]


def translate_baselines(
    starting_model: StartingModel | None, trainer: MLOTrainer, test_sets: Sequence[EvaluationSet]
) -> Baselines:
    """Return the starting model's translations under the trainer's final search. Every rank must call this."""
    if starting_model is None:
        return {}
    translator, baselines = _BaselineTranslator(starting_model, trainer), {}
    for test_set in test_sets:
        if _needs_new_tag(test_set.tokenizers, starting_model.new_tag_ids):
            logger.warning(f"{test_set.title} gets no score from before training, as its language is new to the model.")
        elif (translations := translator.load_or_translate(test_set)) is not None:
            baselines[test_set] = translations
            bleu = compute_score("bleu", translations, test_set.references, test_set.score_options).score
            logger.info(f"{test_set.title}, before training: BLEU {format_score('bleu', bleu)}.")
    return baselines


class _BaselineTranslator:
    """Translates with the starting model, which it loads only if a set has no valid saved translations."""

    def __init__(self, starting_model: StartingModel, trainer: MLOTrainer) -> None:
        self._starting_model, self._trainer = starting_model, trainer
        self._directory = Path(trainer.args.output_dir)
        self._cache_keys = _read_cache_keys(self._directory)
        final_config = resolve_final_config(trainer)
        self._search = {name: getattr(final_config, name) for name in ("num_beams", "max_length", "length_penalty")}
        self._model: PreTrainedModel | None = None

    def load_or_translate(self, test_set: EvaluationSet) -> list[str] | None:
        """Return the translations of `test_set`, or None if the starting model cannot translate it."""
        args = self._trainer.args
        path = self._directory / format_test_set_filename(BASELINE_PREDICTIONS_FILE, test_set.name)
        translations = path.read_text(encoding="utf-8", errors="replace").splitlines() if path.is_file() else []
        is_valid = self._cache_keys.get(test_set.name) == self._compute_cache_key(test_set, translations)
        if all(gather_object([is_valid])):  # Gathering also keeps one rank from writing before the others have read.
            return translations
        try:
            self._check_direction(test_set)
            # Loading may draw random numbers, and so may a search that samples.
            with torch.random.fork_rng(devices=[args.device] if args.device.type == "cuda" else []):
                translations = self.translate(test_set)
        except UsageError as error:
            logger.warning(f"{test_set.title} gets no score from before training. In the starting model: {error}")
            return None
        self._cache_keys[test_set.name] = self._compute_cache_key(test_set, translations)
        if args.should_save:
            write_lines(path, translations)
            with open_text_atomically(self._directory / BASELINE_KEYS_FILE) as file:
                json.dump({"format_version": FORMAT_VERSION, "keys": self._cache_keys}, file, indent=2)
        return translations

    def translate(self, test_set: EvaluationSet) -> list[str]:
        args, tokenizers = self._trainer.args, self._load_tokenizers(test_set.tokenizers)
        if self._model is None:
            self._model = build_model(self._starting_model.model_args, tokenizers).to(args.device)
            remove_same_constraints(self._model.generation_config, self._trainer.searches.saved)
        wrapper = wrap_model(self._model)
        base_config = args.generation_config and self._trainer.load_generation_config(args.generation_config)
        config = resolve_generation_config(
            wrapper, base_config, **self._search, **get_start_token_overrides(tokenizers)
        )
        tokenizer_args = self._starting_model.tokenizer_args
        source_ids = encode_sources(test_set.text_set.texts, tokenizers, tokenizer_args, wrapper.max_positions)
        rank_rows = range(args.process_index, len(source_ids), args.world_size)
        logger.info(f"{test_set.title}: translating with the starting model. --score_before false skips this.")
        with self._trainer.accelerator.autocast():
            hypotheses = generate_in_batches(
                wrapper,
                [source_ids[row] for row in rank_rows],
                config,
                pad_token_id=tokenizers.source.pad_token_id,
                batch_size=args.per_device_eval_batch_size,
            )
        rank_outputs = [(row, result.tokens[0]) for row, result in zip(rank_rows, hypotheses, strict=True)]
        output_ids = [token_ids for _, token_ids in sorted(gather_object(rank_outputs))]
        return decode_translations(test_set.sources, output_ids, tokenizers)

    def _check_direction(self, test_set: EvaluationSet) -> None:
        """Raise `UsageError` if the translate command would reject the set's direction for the starting model."""
        model_args, tokenizer_args = self._starting_model.model_args, self._starting_model.tokenizer_args
        if tokenizer_args.source_prefix is None and test_set.text_set.spec.source_prefix is None:
            name, hub_kwargs = str(model_args.model_name_or_path), model_args.hub_kwargs
            options = _get_language_options(test_set.tokenizers) | {"source_prefix": None}
            prefixes = get_task_prefixes(read_config(name, **hub_kwargs))
            TokenizerPair.from_pretrained(name, prefixes=prefixes, **options, **hub_kwargs)

    def _load_tokenizers(self, run_tokenizers: TokenizerPair) -> TokenizerPair:
        model_args = self._starting_model.model_args
        tokenizers = TokenizerPair.from_pretrained(
            str(model_args.model_name_or_path), **_get_language_options(run_tokenizers), **model_args.hub_kwargs
        )
        if run_tokenizers.settings.keep_placeholders:
            # Masks help the starting model too, and that improvement must not be credited to training.
            tokenizers.settings = replace(tokenizers.settings, keep_placeholders=True)
        return tokenizers

    def _compute_cache_key(self, test_set: EvaluationSet, translations: list[str]) -> str:
        """Hash `translations` and all that determines them. The hash is stored, so its inputs must keep their form."""
        inputs = (
            self._starting_model.weights_digest,
            test_set.sources,
            _get_language_options(test_set.tokenizers),
            self._search,
            self._starting_model.tokenizer_args.max_source_length,
        )
        return compute_hash(inputs, translations)


def _needs_new_tag(tokenizers: TokenizerPair, new_tag_ids: Collection[int]) -> bool:
    [source_ids], [target_ids] = tokenizers.encode_sources([""]), tokenizers.encode_targets([""])
    return not {*source_ids, *target_ids}.isdisjoint(new_tag_ids)


def _get_language_options(tokenizers: TokenizerPair) -> dict[str, Any]:
    names = ("source_lang", "target_lang", "source_prefix", "forced_bos_token")
    return {name: getattr(tokenizers, name) for name in names}


def _read_cache_keys(directory: Path) -> dict[str, str]:
    """Return the cache key of each test set by its name. If the file is corrupt, every set is translated again."""
    path = directory / BASELINE_KEYS_FILE
    with suppress(OSError, json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        content = json.loads(path.read_text(encoding="utf-8"))
        check_format_version(content["format_version"], FORMAT_VERSION, path)
        return {**content["keys"]}
    return {}
