"""Keep the runs of earlier releases, whose keys contain the paths of local inputs instead of their digests."""

import tempfile
from dataclasses import replace
from pathlib import Path

from hf_mlo.config.settings import resolve_settings
from hf_mlo.experiments.dry_run import WORD2VEC_PAIR_LIMIT, DryRunResult, deduplicate_warnings
from hf_mlo.experiments.local_inputs import compute_content_key, compute_input_digests
from hf_mlo.experiments.run_flags import FlagValues, compute_run_key, get_pretraining_flags
from hf_mlo.experiments.study import Study
from hf_mlo.pipeline.preparation import prepare_training
from hf_mlo.pipeline.run_state import record_keys
from hf_mlo.pipeline.run_state.run_record import RunRecord
from hf_mlo.utils.filenames import find_files


def add_key_aliases(study: Study, dry_run: DryRunResult) -> Study:
    """Return `study` with an alias for each directory that has a path key, and whose inputs are unchanged.

    A path key gets one alias only, so any later change of its inputs is detected by their digests.
    """
    aliases = dict(study.record.key_aliases)
    for name, variant in study.variants.items():
        for values in filter(None, (variant.values, get_pretraining_flags(variant.values))):
            path_key = compute_run_key(values, dry_run.corpus_digests[name])
            content_key = compute_content_key(values, dry_run.corpus_digests[name])
            if content_key == path_key or content_key in aliases or path_key in aliases.values():
                continue
            patterns = f"runs/*-{path_key}/seed-*/", f"pretraining/{path_key}-period-*/seed-*/"
            if records := list(filter(None, map(RunRecord.read, find_files(study.output_directory, patterns)))):
                aliases[content_key] = path_key if _has_same_inputs(values, records) else content_key
    return replace(study, record=replace(study.record, key_aliases=aliases))


def _has_same_inputs(values: FlagValues, records: list[RunRecord]) -> bool:
    """Compare the starting model and the tokenizer with those of `records`, which have no digest of other inputs."""
    if not compute_input_digests(values).keys() & {"model_name_or_path", "tokenizer_name"}:
        return True
    distinct_records = {_get_input_identity(record): record for record in records}
    return all(
        identity == _get_input_identity(_rebuild_record(values, record))
        for identity, record in distinct_records.items()
    )


def _get_input_identity(record: RunRecord) -> tuple[str | None, str | None]:
    tokenizer_digest = None if record.keeps_tokenizer else record.identity[record_keys.TOKENIZER]
    return record.identity[record_keys.STARTING_MODEL], tokenizer_digest


def _rebuild_record(values: FlagValues, record: RunRecord) -> RunRecord:
    """Return the record that the run of `record` would have with the current inputs."""
    with tempfile.TemporaryDirectory() as directory, deduplicate_warnings():
        # These two files describe a run that has no checkpoint yet, so that it is prepared under its own format.
        replace(record, finished=False).save_pretrained(Path(directory))
        Path(directory, "config.json").touch()
        run_values = values | {"output_dir": directory, "seed": record.settings["seed"]}
        run = prepare_training(resolve_settings(run_values), word2vec_pair_limit=WORD2VEC_PAIR_LIMIT)
        return replace(run.record, keeps_tokenizer=record.keeps_tokenizer)
