"""Reading the corpora of a run into the cache, so that no training pair overlaps a validation or test set."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from hf_mlo.data.arguments import DataArguments
from hf_mlo.data.cache import CachedPairs, PairFactory, load_or_build_pairs
from hf_mlo.data.cleaning import CleaningRules, iterate_evaluation_pairs, iterate_training_pairs
from hf_mlo.data.corpus import Corpus, open_corpus
from hf_mlo.data.corpus_check import add_checks
from hf_mlo.data.corpus_spec import CorpusSpec
from hf_mlo.data.holdout import (
    HoldoutCandidates,
    check_holdout_sizes,
    describe_reduced_holdout,
    iterate_entries,
    select_holdout_rows,
)
from hf_mlo.data.hub_datasets import open_dataset
from hf_mlo.data.overlap import OnlyOverlapError, OverlapFilter, PairHashes, format_overlap_reasons, is_reversed_set
from hf_mlo.data.readers.base import WARNING_PREFIX, Pair, ReaderOptions
from hf_mlo.data.report import CorpusStatistics
from hf_mlo.data.text_hashing import hash_punctuated_text, hash_text
from hf_mlo.data.text_sets import SPLIT_TITLES
from hf_mlo.data.training_record import TextHashes, find_members, merge_hashes

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DataCompatibility:
    """The rules that a run from an earlier release lacks, so that it resumes on the pairs that it started with.

    Attributes:
        classifies_columns: As in `ReaderOptions`.
        checks_corpora: Copies are dropped, and shifted lines and swapped sides are rejected.
        drops_all_overlap: If False, only the sources of a set are dropped, not even those if it is a training corpus,
            punctuation must match, and holdouts may overlap each other and the training data of the starting model.
    """

    classifies_columns: bool = True
    checks_corpora: bool = True
    drops_all_overlap: bool = True


@dataclass(frozen=True)
class SetDefinition:
    """A set that has not been read yet. The fields are as in `TextSet`."""

    split: str
    name: str
    spec: CorpusSpec
    held_out: bool = False

    @property
    def unweighted_spec(self) -> CorpusSpec:
        """The same for a training corpus and for the sets that are held out of it."""
        return replace(self.spec, weight=1.0)

    @property
    def title(self) -> str:
        return " ".join(filter(None, (SPLIT_TITLES[self.split], self.name, "(held out)" if self.held_out else "")))


class SetLoader:
    """Opens and reads each corpus lazily, and only once.

    Args:
        model_texts: What the starting model was trained on. Holdouts avoid it where they can.
        trained_sets: The validation and test sets whose overlap stays in training.
    """

    def __init__(
        self,
        args: DataArguments,
        model_texts: TextHashes,
        compatibility: DataCompatibility,
        cache_dir: str | None,
        token: str | bool | None,
        trained_sets: Collection[SetDefinition] = (),
    ) -> None:
        self.args, self.is_checked = args, compatibility.checks_corpora and not args.trust_data
        self._model_texts, self._compatibility, self._trained_sets = model_texts, compatibility, trained_sets
        self._cache_dir, self._token = cache_dir, token
        # Memoized per instance, so that the results are freed with it.
        self.load_pairs = cache(self._load_pairs)
        self.hash_pairs = cache(self._hash_pairs)
        self._open_spec_once = cache(self._open_spec)
        self._check_training_corpus_once = cache(self._check_training_corpus)
        self._read_candidates_once = cache(self._read_candidates)
        self._load_holdouts_once = cache(self._load_holdouts)

    @cached_property
    def training_sets(self) -> list[SetDefinition]:
        specs = self.args.get_corpus_specs("train") or [CorpusSpec()]
        return [SetDefinition("train", spec.name, spec) for spec in specs]

    @cached_property
    def evaluation_sets(self) -> list[SetDefinition]:
        args, definitions = self.args, []
        holdout_specs = [definition.spec for definition in self.training_sets if definition.spec.holdout]
        for split, holdout_size in (("validation", args.validation_holdout), ("test", args.test_holdout)):
            split_sets = [SetDefinition(split, spec.name, spec) for spec in args.get_corpus_specs(split)]
            if holdout_size:
                # A corpus's training weight does not apply to the set that is held out of it.
                split_sets += [
                    SetDefinition(split, args.get_holdout_name(split, spec), replace(spec, weight=1.0), held_out=True)
                    for spec in holdout_specs
                ]
            if not split_sets and split in self.dataset_splits:
                split_sets = [SetDefinition(split, "", CorpusSpec())]
            definitions += split_sets
        return definitions

    @cached_property
    def dataset_splits(self) -> dict[str, Corpus]:
        name, options = self.args.dataset_name, self._get_reader_options()
        return open_dataset(name, self.args.dataset_config_name, options, self._cache_dir, self._token) if name else {}

    def list_holdouts(self, split: str) -> list[SetDefinition]:
        return [definition for definition in self.evaluation_sets if definition.held_out and definition.split == split]

    def open_corpus(self, definition: SetDefinition) -> Corpus:
        split = "train" if definition.held_out else definition.split
        return self._open_spec_once(split, definition.unweighted_spec)

    def merge_texts(self, definitions: Collection[SetDefinition]) -> TextHashes:
        return TextHashes.merge([self.hash_pairs(definition).collect_text_hashes() for definition in definitions])

    def find_sets_containing_a_corpus(self) -> list[SetDefinition]:
        """Return the validation and test sets that every pair of some training corpus overlaps."""
        corpora = [self._read_candidates_once(item.unweighted_spec).pairs for item in self.training_sets]
        return [
            definition
            for definition in self._explicit_sets
            if any(pairs.find_overlap(self.merge_texts([definition])).all() for pairs in corpora)
        ]

    @property
    def _explicit_sets(self) -> list[SetDefinition]:
        return [item for item in self.evaluation_sets if not item.held_out and item not in self._trained_sets]

    def _get_reader_options(self, spec: CorpusSpec | None = None) -> ReaderOptions:
        return replace(self.args.get_reader_options(spec), classifies_columns=self._compatibility.classifies_columns)

    def _open_spec(self, split: str, spec: CorpusSpec) -> Corpus:
        return open_corpus(spec.corpus, self._get_reader_options(spec)) if spec.corpus else self.dataset_splits[split]

    def _add_checks(self, corpus: Corpus, *, drops_copies: bool) -> Corpus:
        return add_checks(corpus, drops_copies=drops_copies) if self.is_checked else corpus

    def _check_training_corpus(self, spec: CorpusSpec) -> Corpus:
        """The holdout's pass and the training pass share the result, so that it searches for shifts only once."""
        return self._add_checks(self._open_spec_once("train", spec), drops_copies=True)

    def _load_or_build(self, definition: SetDefinition, key: object, make_pairs: PairFactory) -> CachedPairs:
        key = (self.open_corpus(definition).content_key, self.is_checked, key)
        with_references, overwrite = definition.split != "train", self.args.overwrite_cache
        return load_or_build_pairs(
            self._cache_dir, key, make_pairs, with_references=with_references, overwrite=overwrite
        )

    def _load_pairs(self, definition: SetDefinition) -> CachedPairs:
        """Return the pairs of a set. A training corpus or a holdout may have none, because of overlap."""
        if definition.split == "train":
            return self._load_training_pairs(definition)
        if definition.held_out:
            return self._load_holdouts_once(definition.split)[definition]
        corpus = self._add_checks(self.open_corpus(definition), drops_copies=False)
        return self._load_or_build(definition, None, partial(iterate_evaluation_pairs, corpus))

    def _hash_pairs(self, definition: SetDefinition, hash_function: Callable[[str], int] = hash_text) -> PairHashes:
        batches = self.load_pairs(definition).dataset.iter(batch_size=10_000)
        rows = (row for batch in batches for row in zip(batch["source"], batch["references"], strict=True))
        return PairHashes.from_texts(((source, *references) for source, references in rows), hash_function)

    def _read_candidates(self, spec: CorpusSpec) -> HoldoutCandidates:
        return HoldoutCandidates.from_corpus(self._check_training_corpus_once(spec), self.args.holdout_seed)

    def _load_holdouts(self, split: str) -> dict[SetDefinition, CachedPairs]:
        """Hold out pairs that the starting model was not trained on. If no corpus has any, hold out any pairs."""
        definitions = self.list_holdouts(split)
        for model_texts in (self._model_texts if self._compatibility.drops_all_overlap else TextHashes(), TextHashes()):
            holdouts = {definition: self._load_holdout(definition, model_texts) for definition in definitions}
            if any(pairs.statistics.retained_count for pairs in holdouts.values()):
                return holdouts
        raise OnlyOverlapError(
            f"--{split}_holdout finds no pair to hold out, since all overlap another validation or test set. "
            "Add training pairs that are in none of them."
        )

    def _load_holdout(self, definition: SetDefinition, model_texts: TextHashes) -> CachedPairs:
        args, drops_all_overlap = self.args, self._compatibility.drops_all_overlap
        test_holdouts = self.list_holdouts("test") if definition.split == "validation" and drops_all_overlap else []
        key = (
            (definition.split, float(args.validation_holdout), float(args.test_holdout), args.holdout_seed),
            [[self.load_pairs(other).digest for other in sets] for sets in (self._explicit_sets, test_holdouts)],
            model_texts.compute_digest(),
            drops_all_overlap,
        )
        make_pairs = partial(self._iterate_held_out_pairs, definition, model_texts, self.merge_texts(test_holdouts))
        return self._load_or_build(definition, key, make_pairs)

    def _iterate_held_out_pairs(
        self, definition: SetDefinition, model_texts: TextHashes, test_texts: TextHashes, statistics: CorpusStatistics
    ) -> Iterator[Pair]:
        corpus, candidates = self.open_corpus(definition), self._read_candidates_once(definition.spec)
        pairs = candidates.pairs
        if self._compatibility.drops_all_overlap:
            is_candidate = ~pairs.find_overlap(self.merge_texts(self._explicit_sets))
            if len(pairs) and not is_candidate.any():
                return
        else:
            keys = merge_hashes(self.hash_pairs(item, hash_punctuated_text).sources for item in self._explicit_sets)
            is_candidate = ~find_members(candidates.source_keys, keys)
        check_holdout_sizes(self.args, corpus.name, int(is_candidate.sum()))

        is_seen, split = pairs.find_overlap(model_texts), definition.split
        is_eligible = ~(is_seen | pairs.find_overlap(test_texts))[is_candidate]
        size = self.args.test_holdout if split == "test" else self.args.validation_holdout
        previous_holdout = model_texts.get_held_out_sources(split)
        rows = select_holdout_rows(
            pairs.sources[is_candidate], is_eligible, size, previous_holdout, from_end=split != "test"
        )
        note = ""
        if warning := describe_reduced_holdout(split, size, len(rows), is_eligible, is_seen[is_candidate]):
            note = WARNING_PREFIX + warning
        elif is_seen.any():
            note = f"{is_seen.sum():,} of {len(pairs):,} pairs cannot be held out, since the model was trained on them"
        statistics.notes = [(shard_index, note) for shard_index in range(len(corpus.shards)) if note]
        for pair in iterate_entries(corpus, candidates.entry_indices[is_candidate][rows]):
            statistics.record_retained(pair)
            yield pair

    @cached_property
    def _excluded_sets(self) -> dict[tuple[str, str], SetDefinition]:
        """The sets whose overlap is dropped from training, keyed by the reasons to report for a source and a target."""
        definitions = {}
        for definition in self.evaluation_sets:
            if definition.held_out:
                suffix = f" {definition.name}" if len(self.training_sets) > 1 else ""
                reason = f"held out for {definition.split}{suffix}"
                definitions[reason, f"target also {reason}"] = definition
            elif self.args.drop_overlap and not self._is_trained_on(definition):
                definitions[format_overlap_reasons(definition.title)] = definition
        return definitions

    def _is_trained_on(self, definition: SetDefinition) -> bool:
        if self._compatibility.drops_all_overlap:
            return definition in self._trained_sets
        content_key = self.open_corpus(definition).content_key
        return any(self.open_corpus(training_set).content_key == content_key for training_set in self.training_sets)

    def _load_training_pairs(self, definition: SetDefinition) -> CachedPairs:
        corpus, rules = self.open_corpus(definition), CleaningRules.from_arguments(self.args)
        is_legacy = not self._compatibility.drops_all_overlap
        excluded_sets = [
            (reasons, other, is_reversed_set(corpus.options, self.open_corpus(other).options))
            for reasons, other in self._excluded_sets.items()
        ]

        def make_pairs(statistics: CorpusStatistics) -> Iterator[Pair]:
            logger.info("Reading %s", corpus.name)
            overlap = OverlapFilter(is_legacy)
            for reasons, other, is_reversed in excluded_sets:
                overlap.add_set(self.hash_pairs(other, overlap.hash_function), reasons, is_reversed=is_reversed)
            checked_corpus = self._check_training_corpus_once(definition.unweighted_spec)
            with suppress(OnlyOverlapError):  # Another corpus may have pairs.
                yield from iterate_training_pairs(checked_corpus, replace(rules, overlap=overlap), statistics)

        exclusions = [
            (reasons, self.load_pairs(other).digest, is_reversed) for reasons, other, is_reversed in excluded_sets
        ]
        return self._load_or_build(definition, (rules, exclusions, is_legacy), make_pairs)
