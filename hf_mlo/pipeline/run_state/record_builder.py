"""Builds the `RunRecord` of the current command."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from hf_mlo.config import run_identity
from hf_mlo.config.pipeline_arguments import PipelineArguments
from hf_mlo.config.settings import RunSettings
from hf_mlo.data.text_sets import Splits
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.pipeline.run_state import record_keys
from hf_mlo.pipeline.run_state.compatibility import Compatibility
from hf_mlo.pipeline.run_state.run_record import RunRecord
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.training.arguments import get_precision_flags
from hf_mlo.utils.user_code import CodeReference

# The start of each tensor is enough to tell two models apart, and excludes the rows that were added for new tokens.
_HASHED_VALUES_PER_TENSOR = 4096


def build_run_record(
    settings: RunSettings,
    splits: Splits,
    tokenizers: TokenizerPair,
    model: PreTrainedModel,
    compatibility: Compatibility,
) -> RunRecord:
    """Return the record of a run that starts from `model`, which must not have been trained yet."""
    args = settings.training
    optimization = _get_values(args, run_identity.OPTIMIZATION_FLAGS)
    if compatibility.records_launcher_precision:
        optimization |= get_precision_flags(args)
    optimization |= _hash_user_code(settings.pipeline, args.metric_for_best_model)
    selection, validation = {}, {}
    if args.metric_for_best_model:
        selection = {name: bool(getattr(args, name)) for name in run_identity.SELECTION_FLAGS}
        if args.metric_for_best_model.removeprefix("eval_") != "loss":
            validation = _get_values(args, run_identity.VALIDATION_SEARCH_FLAGS)
            validation |= _get_values(settings.pipeline, run_identity.VALIDATION_SCORING_FLAGS)
    return RunRecord(
        identity=_normalize_as_json(_build_identity(settings, splits, tokenizers, model)),
        settings=_normalize_as_json(optimization),
        length=_get_values(args, run_identity.DURATION_FLAGS),
        first_format=compatibility.first_format,
        choice=selection,
        validation=validation,
        keeps_tokenizer=compatibility.saved_tokenizer_directory is not None,
    )


def _build_identity(
    settings: RunSettings, splits: Splits, tokenizers: TokenizerPair, model: PreTrainedModel
) -> dict[str, Any]:
    model_args, word_vectors = settings.model, settings.model.word_vectors
    return {
        record_keys.TRAINING_DATA: splits.train_digest,
        record_keys.VALIDATION_DATA: splits.validation_digest,
        record_keys.TOKENIZER: tokenizers.fingerprint,
        record_keys.ARCHITECTURE: model_args.architecture or wrap_model(model).model_type,
        record_keys.STARTING_MODEL: None if model_args.architecture else _hash_weights(model),
        "keep_placeholders": tokenizers.settings.keep_placeholders or None,  # None equals format 1's missing key.
        "related_language": settings.tokenizer.related_language if tokenizers.id_mapping else None,
        "word_vectors": word_vectors and [Path(path).name for path in word_vectors.split(",")],
        **{record_keys.CONFIG_OVERRIDE_TEMPLATE.format(name): value for name, value in model_args.overrides.items()},
        **_get_values(settings.tokenizer, run_identity.SEQUENCE_LENGTH_FLAGS),
    }


def _hash_user_code(pipeline_args: PipelineArguments, selection_metric: str | None) -> dict[str, str]:
    """Hash the user's terms, and the user's metric if it selects the best checkpoint."""
    digests = {}
    for text, options in (pipeline_args.loss_terms or {}).items():
        reference = CodeReference.parse(text)
        term_name = f"{reference.path.name}:{reference.name}"
        # The options are hashed too, because one may be a path.
        options_digest = hashlib.sha256(json.dumps(options, sort_keys=True).encode()).hexdigest()[:16]
        digests[record_keys.TERM_CODE_TEMPLATE.format(term_name)] = reference.digest
        digests[record_keys.TERM_OPTIONS_TEMPLATE.format(term_name)] = options_digest
    if metric := pipeline_args.user_metrics.get(str(selection_metric).removeprefix("eval_")):
        digests[record_keys.METRIC_CODE_TEMPLATE.format(metric.name)] = metric.reference.digest
    return digests


def _hash_weights(model: PreTrainedModel) -> str:
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.flatten()[:_HASHED_VALUES_PER_TENSOR].to("cpu", torch.float32).numpy().tobytes())
    return digest.hexdigest()


def _get_values(arguments: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _normalize_as_json(values: dict[str, Any]) -> dict[str, Any]:
    """Convert enums and tuples as saving does, so that the values equal those of a record that was read."""
    return json.loads(json.dumps(values))
