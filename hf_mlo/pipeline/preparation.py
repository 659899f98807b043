"""Prepares a run from its settings: reads the corpora, builds the tokenizers and the model, and plans the training."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from transformers import PreTrainedModel, set_seed

from hf_mlo.config.model_arguments import ModelArguments
from hf_mlo.config.settings import RunSettings
from hf_mlo.config.user_terms import create_terms
from hf_mlo.data.set_loader import DataCompatibility
from hf_mlo.data.splits import load_splits
from hf_mlo.data.text_sets import Splits
from hf_mlo.losses.base import LossTerm
from hf_mlo.losses.registry import create_run_terms
from hf_mlo.pipeline.encoded_datasets import EncodedDatasets, encode_datasets
from hf_mlo.pipeline.evaluation.baseline_predictions import StartingModel
from hf_mlo.pipeline.evaluation.generation_config import adapt_generation_config, resolve_searches
from hf_mlo.pipeline.evaluation.metric_selection import resolve_selection_metric
from hf_mlo.pipeline.model_setup import build_model, build_run_tokenizers, initialize_word_vectors
from hf_mlo.pipeline.run_state import record_keys
from hf_mlo.pipeline.run_state.command_hints import TrainCommand
from hf_mlo.pipeline.run_state.compatibility import Compatibility
from hf_mlo.pipeline.run_state.distributed import create_plan_on_each_node
from hf_mlo.pipeline.run_state.legacy_format import resolve_compatibility, resolve_tokenizer_compatibility
from hf_mlo.pipeline.run_state.output_directory import check_evaluation_directory
from hf_mlo.pipeline.run_state.planning import create_plan
from hf_mlo.pipeline.run_state.previous_run import PreviousRun, ResumeOptions, find_previous_run
from hf_mlo.pipeline.run_state.record_builder import build_run_record
from hf_mlo.pipeline.run_state.run_plan import RunPlan
from hf_mlo.pipeline.run_state.run_record import RunRecord
from hf_mlo.pipeline.run_state.training_texts import read_model_texts
from hf_mlo.pipeline.setup_checks import check_setup, check_user_terms
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.training.run_options import Searches

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreparedRun:
    """All that a trainer is created from. `model_args` is `settings.model`, with the model to load filled in."""

    settings: RunSettings
    model_args: ModelArguments
    compatibility: Compatibility
    splits: Splits
    tokenizers: TokenizerPair
    model: PreTrainedModel
    user_terms: list[LossTerm]
    datasets: EncodedDatasets
    searches: Searches


@dataclass(frozen=True)
class TrainingRun(PreparedRun):
    """A run with `do_train`. `starting_model` is None unless there are scores from before training to compute."""

    command: TrainCommand
    record: RunRecord
    plan: RunPlan
    starting_model: StartingModel | None

    @property
    def chooses_length_penalty(self) -> bool:
        args = self.settings.pipeline
        is_requested = args.choose_length_penalty and args.length_penalty is None
        translates_validation = bool(self.datasets.validation_sets) and self.settings.training.predict_with_generate
        return is_requested and translates_validation and self.searches.saved.num_beams > 1


def prepare_evaluation(settings: RunSettings) -> PreparedRun:
    """Prepare to score `model_name_or_path`, or without that flag the model in `output_dir`."""
    model_args, directory = settings.model, settings.output_directory
    check_evaluation_directory(directory, model_args.model_name_or_path)
    if not model_args.model_name_or_path:
        model_args = replace(model_args, model_name_or_path=str(directory), architecture=None, config_overrides=None)
    return _prepare_run(settings, model_args, user_terms=[], previous_run=None)


def prepare_training(
    settings: RunSettings, argv: Sequence[str] = (), *, word2vec_pair_limit: int | None = None
) -> TrainingRun:
    """Prepare to train, without writing to `output_dir`. `word2vec_pair_limit` shortens word2vec for a dry run."""
    args, resume_options = settings.training, ResumeOptions.from_settings(settings)
    user_terms = create_terms(settings.pipeline.loss_terms or {}, args.seed)
    create_run_terms(args, user_terms)  # Raises for conflicting terms before the corpus is read.
    run = _prepare_run(settings, settings.model, user_terms, find_previous_run(resume_options))

    command = TrainCommand(argv, is_distributed=args.world_size > 1)
    record = build_run_record(run.settings, run.splits, run.tokenizers, run.model, run.compatibility)
    has_separate_disks = args.world_size > 1 and args.save_on_each_node
    plan = (create_plan_on_each_node if has_separate_disks else create_plan)(resume_options, record, command)
    if plan.checkpoint is None and not plan.is_finished:
        pairs = run.datasets.train_pairs
        initialize_word_vectors(settings.model, run.model, run.tokenizers, pairs, args.seed, word2vec_pair_limit)
    check_user_terms(run.settings, run.model, run.tokenizers, run.datasets)
    starting_model = _find_starting_model(settings, run.tokenizers, record, plan)
    return TrainingRun(**vars(run), command=command, record=record, plan=plan, starting_model=starting_model)


def _prepare_run(
    settings: RunSettings, model_args: ModelArguments, user_terms: list[LossTerm], previous_run: PreviousRun | None
) -> PreparedRun:
    """The corpora, the tokenizers and the encoded sets are each cached under a lock, so one rank per machine works."""
    compatibility = resolve_compatibility(settings, previous_run)
    args, data_args = settings.training, settings.data
    if not compatibility.supports_placeholder_masks:
        data_args = replace(data_args, keep_placeholders=False)
    requested_splits = {"train": args.do_train, "validation": args.do_eval, "test": args.do_predict}
    splits = load_splits(
        data_args,
        **requested_splits,
        cache_dir=model_args.cache_dir,
        token=model_args.token,
        model_texts=read_model_texts(model_args, previous_run),
        compatibility=DataCompatibility(
            compatibility.classifies_columns, compatibility.checks_corpora, compatibility.drops_all_overlap
        ),
    )
    logger.info(splits.report)

    compatibility = resolve_tokenizer_compatibility(compatibility, previous_run, settings.tokenizer, splits)
    tokenizers = build_run_tokenizers(settings.tokenizer, data_args, model_args, splits, compatibility)
    set_seed(args.seed)
    model = build_model(model_args, tokenizers, compatibility.uses_legacy_resize)
    check_setup(args, model)

    settings = resolve_selection_metric(settings, splits.get_sets("validation"), tokenizers, previous_run)
    datasets = encode_datasets(settings, splits, tokenizers, model, compatibility)
    if compatibility.adapts_generation_config:
        settings = adapt_generation_config(settings, model, tokenizers, datasets.train_pairs)
    searches = resolve_searches(settings, model, compatibility.keeps_model_search)
    return PreparedRun(settings, model_args, compatibility, splits, tokenizers, model, user_terms, datasets, searches)


def _find_starting_model(
    settings: RunSettings, tokenizers: TokenizerPair, record: RunRecord, plan: RunPlan
) -> StartingModel | None:
    name = settings.model.model_name_or_path
    if not (name and settings.pipeline.score_before and settings.training.predict_with_generate):
        return None
    return StartingModel(
        replace(settings.model, model_name_or_path=plan.locate_model(name), config_name=None, config_overrides=None),
        settings.tokenizer,
        weights_digest=record.identity[record_keys.STARTING_MODEL],
        new_tag_ids=tokenizers.id_mapping.new_tags if tokenizers.id_mapping else (),
    )
