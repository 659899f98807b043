"""Encodes the sets of a run as token ids, each in its own direction."""

import logging
from dataclasses import dataclass

from datasets import Dataset
from transformers import PreTrainedModel

from hf_mlo.config.pipeline_arguments import BUILT_IN_METRICS
from hf_mlo.config.settings import RunSettings
from hf_mlo.data.batching import PairCollator
from hf_mlo.data.mixture import Mixture, count_pairs_per_epoch
from hf_mlo.data.text_sets import Splits, TextSet, concatenate_sets
from hf_mlo.errors import UsageError
from hf_mlo.generation.length_limit import clamp_length
from hf_mlo.hub.model_card import TrainingCorpus
from hf_mlo.metrics.evaluate_metrics import load_metric
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.pipeline.evaluation.evaluation_set import EvaluationSet
from hf_mlo.pipeline.evaluation.metric_selection import build_score_options
from hf_mlo.pipeline.run_state.compatibility import Compatibility
from hf_mlo.tokenization.directions import derive_tokenizer_pair, record_direction_prefixes
from hf_mlo.tokenization.encoding import encode_pairs
from hf_mlo.tokenization.language_tags import get_task_prefixes
from hf_mlo.tokenization.pair import TokenizerPair

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EncodedDatasets:
    """The encoded sets of a run, and the collator that batches them.

    Attributes:
        train_pairs: Every training pair once; None if the run does not train.
        train: `train_pairs`, repeated or sampled according to the weights of the corpora.
        mixture_corpora: The description of each training corpus; empty for a single corpus without options.
    """

    train_pairs: Dataset | None
    train: Dataset | Mixture | None
    mixture_corpora: list[TrainingCorpus]
    validation_sets: list[EvaluationSet]
    test_sets: list[EvaluationSet]
    collator: PairCollator

    @property
    def evaluation_sets(self) -> list[EvaluationSet]:
        return [*self.validation_sets, *self.test_sets]


def encode_datasets(
    settings: RunSettings,
    splits: Splits,
    tokenizers: TokenizerPair,
    model: PreTrainedModel,
    compatibility: Compatibility,
) -> EncodedDatasets:
    encoder, args = _SetEncoder(settings, tokenizers, model), settings.training
    train_sets = splits.get_sets("train")
    encoded_sets = [encoder.encode(text_set, compatibility.drops_long_pairs) for text_set in train_sets]
    if compatibility.saves_direction_prefixes:
        record_direction_prefixes(tokenizers, [encoder.get_tokenizers(text_set) for text_set in train_sets])
    sizes, weights = [len(pairs) for pairs in encoded_sets], [text_set.spec.weight for text_set in train_sets]
    train = train_pairs = concatenate_sets(encoded_sets)
    is_weighted = any(weight != 1 for weight in weights)
    if is_weighted:
        train = Mixture(train_pairs, sizes, weights, args.seed if args.data_seed is None else args.data_seed)
    mixture_corpora = []
    if is_weighted or len(train_sets) > 1 or any(text_set.spec.direction for text_set in train_sets):
        for text_set, size in zip(train_sets, sizes, strict=True):
            mixture_corpora.append(encoder.describe_corpus(text_set, size, epoch_size=len(train or ())))
    validation_sets = [encoder.create_evaluation_set(text_set) for text_set in splits.get_sets("validation")]
    test_sets = [encoder.create_evaluation_set(text_set) for text_set in splits.get_sets("test")]
    return EncodedDatasets(train_pairs, train, mixture_corpora, validation_sets, test_sets, encoder.create_collator())


class _SetEncoder:
    def __init__(self, settings: RunSettings, tokenizers: TokenizerPair, model: PreTrainedModel) -> None:
        self._settings, self._tokenizers = settings, tokenizers
        self._max_positions, self._task_prefixes = wrap_model(model).max_positions, get_task_prefixes(model.config)
        self._tokenizers_by_direction: dict[str, TokenizerPair] = {}

    def encode(self, text_set: TextSet, drops_long_pairs: bool = False) -> Dataset:
        return encode_pairs(
            text_set.texts,
            self.get_tokenizers(text_set),
            self._settings.tokenizer,
            name=text_set.title,
            training=text_set.split == "train",
            drops_long_pairs=drops_long_pairs,
            max_positions=self._max_positions,
            val_max_target_length=self._settings.pipeline.val_max_target_length,
            overwrite_cache=self._settings.data.overwrite_cache,
        )

    def create_evaluation_set(self, text_set: TextSet) -> EvaluationSet:
        args, (length_flag, _) = self._settings.pipeline, self._settings.length_limit
        names = args.metric_names
        if (selection_metric := self._settings.training.metric_for_best_model) in BUILT_IN_METRICS:
            names = list(dict.fromkeys([*names, selection_metric]))
        options = build_score_options(args, text_set, self._tokenizers)
        metrics = {name: args.user_metrics.get(name) or load_metric(name, options) for name in names}
        pairs = self.encode(text_set)
        return EvaluationSet(text_set, pairs, self.get_tokenizers(text_set), metrics, options, length_flag)

    def create_collator(self) -> PairCollator:
        args, min_lengths = self._settings.tokenizer, (0, 0)
        if self._settings.pipeline.pad_to_max_length:
            limit = self._max_positions
            min_lengths = clamp_length(args.max_source_length, limit), clamp_length(args.max_target_length, limit)
        return PairCollator(self._tokenizers.source.pad_token_id, min_lengths)

    def describe_corpus(self, text_set: TextSet, size: int, epoch_size: int) -> TrainingCorpus:
        """Log and return the contribution of a training corpus of `size` pairs to an epoch of `epoch_size`."""
        weight = text_set.spec.weight
        pair_count = count_pairs_per_epoch(size, weight)
        fraction = pair_count / epoch_size
        logger.info(
            f"{text_set.title}: {size:,} pairs at weight {weight:g} give {pair_count:,} an epoch, {fraction:.1%} of it."
        )
        return TrainingCorpus(*text_set.languages, self.get_tokenizers(text_set).source_prefix, size, weight, fraction)

    def get_tokenizers(self, text_set: TextSet) -> TokenizerPair:
        direction = text_set.spec.direction
        if (key := repr(direction)) not in self._tokenizers_by_direction:
            try:
                tokenizers = derive_tokenizer_pair(self._tokenizers, direction, self._task_prefixes)
            except UsageError as error:
                raise UsageError(f"{text_set.title}: {error}") from error
            self._tokenizers_by_direction[key] = tokenizers
        return self._tokenizers_by_direction[key]
