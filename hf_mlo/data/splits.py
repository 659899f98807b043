"""Building the training, validation and test sets of a run from its `DataArguments`."""

import hashlib
import logging
from dataclasses import replace
from functools import partial
from itertools import combinations

from hf_mlo.data.arguments import DataArguments
from hf_mlo.data.corpus_check import reject_corpus_errors
from hf_mlo.data.corpus_spec import SPLITS
from hf_mlo.data.overlap import OnlyOverlapError, measure_overlap
from hf_mlo.data.report import format_report, log_corpus_warnings
from hf_mlo.data.set_loader import DataCompatibility, SetDefinition, SetLoader
from hf_mlo.data.text_sets import Splits, TextSet
from hf_mlo.data.training_record import TextHashes, TrainingRecord, merge_hashes
from hf_mlo.errors import UsageError

logger = logging.getLogger(__name__)

_SOURCE_FLAGS = {
    "train": "--train_file",
    "validation": "--validation_file or --validation_holdout",
    "test": "--test_file or --test_holdout",
}
_LIMIT_FLAGS = {"train": "max_train_samples", "validation": "max_eval_samples", "test": "max_predict_samples"}


def load_splits(
    args: DataArguments,
    *,
    train: bool,
    validation: bool,
    test: bool,
    cache_dir: str | None = None,
    token: str | bool | None = None,
    model_texts: TextHashes | None = None,
    compatibility: DataCompatibility | None = None,
) -> Splits:
    """Read, clean and cache the splits for which `train`, `validation` and `test` are true.

    Training excludes what overlaps any validation or test set in `args`, requested or not, so that a later run can
    still be scored on them. Overlap that remains is in `TextSet.overlap`.

    Args:
        model_texts: What the starting model was trained on, or without `train` the model to score.
    """
    requested_splits = {split for split, is_needed in zip(SPLITS, (train, validation, test), strict=True) if is_needed}
    model_texts = model_texts or TextHashes()
    create_loader = partial(SetLoader, args, model_texts, compatibility or DataCompatibility(), cache_dir, token)
    loader = create_loader()
    _require_splits(loader, requested_splits)
    try:
        definitions = _load_definitions(loader, requested_splits)
    except OnlyOverlapError:
        # Evaluating on the only training corpus is a deliberate check of what a model memorizes.
        if not (trained_sets := loader.find_sets_containing_a_corpus()):
            raise
        loader = create_loader(trained_sets)
        definitions = _load_definitions(loader, requested_splits)

    report = "\n".join(_report_set(loader, definition) for definition in definitions)
    text_sets = {item: _create_text_set(loader, item) for item in definitions if len(loader.load_pairs(item).dataset)}
    record = TrainingRecord(model_texts, _collect_training_texts(loader, text_sets) if train else TextHashes())
    splits = Splits(_add_overlaps(loader, text_sets, record, is_training=train), report, record)
    _reject_unswapped_reverse_corpus(splits.get_sets("train"))
    return splits


def _require_splits(loader: SetLoader, requested_splits: set[str]) -> None:
    """Raise `UsageError` if no flag provides one of `requested_splits`, or the corpus that it is held out of."""
    available_splits = {definition.split for definition in loader.evaluation_sets}
    if loader.args.train_file or "train" in loader.dataset_splits:
        available_splits.add("train")
    required_splits = set(requested_splits)
    if any(map(loader.list_holdouts, requested_splits)):
        required_splits.add("train")
    for split in SPLITS:
        if split in required_splits - available_splits:
            dataset_name = loader.args.dataset_name
            prefix = f"--dataset_name {dataset_name} has no" if dataset_name else "There is no"
            raise UsageError(f"{prefix} {split} split, which this run needs. Give {_SOURCE_FLAGS[split]}.")


def _load_definitions(loader: SetLoader, requested_splits: set[str]) -> list[SetDefinition]:
    """Load the sets of `requested_splits`. Raise `OnlyOverlapError` if overlap leaves a split without pairs."""
    definitions = [item for item in (*loader.training_sets, *loader.evaluation_sets) if item.split in requested_splits]
    loaded_sets = [definition for definition in definitions if len(loader.load_pairs(definition).dataset)]
    if "train" in requested_splits and not any(item.split == "train" and item.spec.weight for item in loaded_sets):
        reports = (
            format_report("Read", loader.open_corpus(item), loader.load_pairs(item).statistics)
            for item in loader.training_sets
        )
        raise OnlyOverlapError(
            "The training data has no usable pair, since all overlap a validation or test set. Add other pairs, or "
            "pass `--drop_overlap false`.\n" + "\n".join(reports)
        )
    return definitions


def _report_set(loader: SetLoader, definition: SetDefinition) -> str:
    """Raise the errors of the corpus check, log the warnings, and return the report."""
    corpus, statistics = loader.open_corpus(definition), loader.load_pairs(definition).statistics
    if loader.is_checked:
        reject_corpus_errors(corpus, statistics)
    log_corpus_warnings(corpus, statistics)
    report = format_report(definition.title[0].upper() + definition.title[1:], corpus, statistics)
    if limit := _find_limit(loader, definition):
        report += f"\n  only the first {limit:,} are used (--{_LIMIT_FLAGS[definition.split]})"
    return report


def _find_limit(loader: SetLoader, definition: SetDefinition) -> int | None:
    """Return the number of pairs to use, or None for all of them."""
    limit = getattr(loader.args, _LIMIT_FLAGS[definition.split])
    return limit if limit is not None and limit < len(loader.load_pairs(definition).dataset) else None


def _create_text_set(loader: SetLoader, definition: SetDefinition) -> TextSet:
    pairs, options = loader.load_pairs(definition), loader.open_corpus(definition).options
    texts, digest = pairs.dataset, pairs.digest
    if limit := _find_limit(loader, definition):
        digest = hashlib.sha256(f"{digest}[:{limit}]".encode()).hexdigest()
        texts = texts.select(range(limit), new_fingerprint=digest[:16])
    languages = options.source_lang, options.target_lang
    return TextSet(definition.split, definition.name, definition.spec, definition.held_out, languages, texts, digest)


def _collect_training_texts(loader: SetLoader, text_sets: dict[SetDefinition, TextSet]) -> TextHashes:
    corpus_hashes = [
        loader.load_pairs(definition).text_hashes[: len(text_set.texts)]
        for definition, text_set in text_sets.items()
        if definition.split == "train" and definition.spec.weight
    ]
    return TextHashes(
        sources=merge_hashes(hashes[:, 0] for hashes in corpus_hashes),
        targets=merge_hashes(hashes[:, 1] for hashes in corpus_hashes),
        validation_sources=loader.merge_texts(loader.list_holdouts("validation")).sources,
        test_sources=loader.merge_texts(loader.list_holdouts("test")).sources,
    )


def _add_overlaps(
    loader: SetLoader, text_sets: dict[SetDefinition, TextSet], record: TrainingRecord, *, is_training: bool
) -> list[TextSet]:
    """Return `text_sets` with `overlap` set for those whose scores are not held out."""
    pairs_by_set = {
        definition: loader.hash_pairs(definition).select_rows(slice(len(text_set.texts)))
        for definition, text_set in text_sets.items()
        if definition.split != "train"
    }
    model_name = "starting model" if is_training else "model"
    training_texts = {"the training data": record.added, f"the training data of the {model_name}": record.inherited}
    # A validation set with weight 0 takes no part in selecting the model.
    selecting_sets = [item for item in pairs_by_set if item.split == "validation" and item.spec.weight]
    validation_texts = TextHashes.merge(
        [pairs_by_set[definition].collect_text_hashes() for definition in selecting_sets]
    )
    labelled_sets = dict(text_sets)
    for definition, pairs in pairs_by_set.items():
        is_test = definition.split == "test"
        if overlap := measure_overlap(pairs, training_texts, validation_texts if is_test else TextHashes()):
            labelled_sets[definition] = replace(text_sets[definition], overlap=overlap)
            logger.warning(f"{text_sets[definition].title} is {overlap.note}. Its scores may be too high.")
    return list(labelled_sets.values())


def _reject_unswapped_reverse_corpus(training_sets: list[TextSet]) -> None:
    """Reject a corpus that is given in both directions but yields the same pairs in each.

    SOURCE,TARGET and a table without a header are read in their own order, regardless of the languages.
    """
    for first, second in combinations(training_sets, 2):
        has_opposite_direction = first.languages == second.languages[::-1] != second.languages
        if first.spec.corpus == second.spec.corpus and has_opposite_direction:
            first_pairs, second_pairs = (
                set(zip(*texts[:100].values(), strict=True)) for texts in (first.texts, second.texts)
            )
            if len(first_pairs & second_pairs) > len({pair[::-1] for pair in first_pairs} & second_pairs):
                raise UsageError(
                    f"{first.spec.corpus} gives the same pairs in both directions, because it does not declare its "
                    "languages. Swap the files of SOURCE,TARGET, or add `source_column=2,target_column=1`."
                )
