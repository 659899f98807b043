"""The model card and the push that end the train command."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hf_mlo.data.arguments import DataArguments
from hf_mlo.errors import RunError
from hf_mlo.hub.files import CARD_FILE, get_hub_id
from hf_mlo.hub.model_card import DatasetScores, ScoreDelta
from hf_mlo.losses.registry import create_run_terms
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.pipeline.evaluation.evaluation_set import EvaluationSet
from hf_mlo.pipeline.evaluation.kept_model import KeptModel
from hf_mlo.pipeline.preparation import PreparedRun
from hf_mlo.training.summary import get_training_card_fields
from hf_mlo.training.trainer import MLOTrainer


class PushError(RunError):
    """The run is complete except for its push. `summary` is what the command would have printed."""

    def __init__(self, failures: list[str], summary: str) -> None:
        prefix = f"{len(failures)} pushes failed. The last: " if len(failures) > 1 else ""
        super().__init__(f"{prefix}{failures[-1]} The same command pushes the final model again, without training.")
        self.summary = summary


def build_card_fields(run: PreparedRun) -> dict[str, Any]:
    """Return the fields of the card that are known before training. Local corpora are not named."""
    args, corpora, fields = run.settings.training, run.datasets.mixture_corpora, dict[str, Any]()
    if args.do_train:
        fields |= get_training_card_fields(args, create_run_terms(args, run.user_terms))
        fields |= _describe_training_data(run.settings.data)
    if corpora:
        fields |= {"corpora": corpora, "training_pairs": len(run.datasets.train_pairs or ())}
    # A finished run loads its model from `output_dir`, which is not its base model. An adapter names its own base.
    if not wrap_model(run.model).is_adapter:
        fields["base_model"] = get_hub_id(run.model_args.model_name_or_path)
        fields["is_pretrained"] = not run.model_args.architecture
    return fields


def publish_model(
    trainer: MLOTrainer,
    data_args: DataArguments,
    sets: Sequence[EvaluationSet],
    metrics: Mapping[str, Any],
    deltas: Sequence[ScoreDelta],
    kept_model: KeptModel,
) -> list[str]:
    """Write the card, and push if `push_to_hub` is set. Return the message of each failed push of this run."""
    if not trainer.is_world_process_zero():
        return []
    args, directory = trainer.args, Path(trainer.args.output_dir)
    scores = [_collect_scores(evaluation_set, metrics, data_args.dataset_name) for evaluation_set in sets]
    card = replace(trainer.build_model_card(), **kept_model.card_fields)
    card = replace(card, scores=scores, score_deltas=deltas, training_notes=kept_model.notes)
    if trainer.state.global_step > 0 or not (directory / CARD_FILE).exists():
        trainer.publisher.write_card(card)
    return trainer.publisher.push_final_model(card) if args.push_to_hub else []


def _describe_training_data(args: DataArguments) -> dict[str, Any]:
    if not args.train_file and (hub_id := get_hub_id(args.dataset_name)):
        config_suffix = f" (`{args.dataset_config_name}`)" if args.dataset_config_name else ""
        return {"data": f"`{hub_id}`{config_suffix}", "datasets": [hub_id]}
    specs = args.get_corpus_specs("train")
    is_synthetic = specs and all(str(spec.corpus).startswith("synthetic:") for spec in specs)
    return {"data": "hf-mlo's synthetic corpus" if is_synthetic else "local files", "datasets": []}


def _collect_scores(evaluation_set: EvaluationSet, metrics: Mapping[str, Any], dataset: str | None) -> DatasetScores:
    text_set, prefix = evaluation_set.text_set, evaluation_set.metric_prefix
    # Select by full key, because the prefix of one set may be the start of another's.
    keys = [
        f"{prefix}_{name}{suffix}" for name in (*evaluation_set.signatures, "loss") for suffix in ("", "_signature")
    ]
    set_metrics = {key: metrics[key] for key in keys if key in metrics}
    hub_id = None if text_set.spec.corpus or text_set.held_out else get_hub_id(dataset)
    fields = {"size": len(text_set.texts), "dataset": hub_id, "overlap_note": text_set.overlap_note}
    return DatasetScores.from_metrics(text_set.title, set_metrics, prefix, **fields)
