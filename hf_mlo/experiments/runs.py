"""The runs of a study: their directories, their saved progress, and the order in which they execute."""

import logging
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from hf_mlo.errors import UsageError
from hf_mlo.experiments.dry_run import DryRunResult
from hf_mlo.experiments.local_inputs import compute_content_key, compute_input_digests
from hf_mlo.experiments.records import read_record, write_record
from hf_mlo.experiments.run_flags import FlagValues, get_pretraining_flags, uses_pretraining_loss
from hf_mlo.experiments.study import Study, Variant
from hf_mlo.pipeline.run_state.run_record import RunRecord
from hf_mlo.training.checkpoints import find_latest_complete_checkpoint
from hf_mlo.utils.filenames import PREDICTIONS_FILE, format_test_set_filename

logger = logging.getLogger(__name__)

type RunState = Literal["not started", "unfinished", "failed", "finished"]


@dataclass
class RunProgress:
    """The content of a run's `progress.json`. The field names are its keys, and must not change.

    Attributes:
        test_digest: The digest of the test sets that the run had when it finished.
        training_seconds, training_cpu_seconds: Totals over all processes of the run, including its pretraining.
    """

    state: RunState = "not started"
    test_digest: str = ""
    training_seconds: float = 0.0
    training_cpu_seconds: float = 0.0


@dataclass(eq=False)
class Run:
    """One `hf-mlo train` command. A run without `test_names` is a pretraining stage, whose result is a checkpoint."""

    title: str
    directory: Path
    values: FlagValues
    test_names: tuple[str, ...] = ()
    test_digest: str = ""
    pretraining: "Run | None" = None
    _input_digests: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self._input_digests = compute_input_digests(self.values)

    def check_inputs_unchanged(self) -> None:
        """Raise `UsageError` if a local input no longer has the content from which the run's key was computed."""
        current_digests = compute_input_digests(self.values)
        for flag, digest in self._input_digests.items():
            if current_digests.get(flag) != digest:
                raise UsageError(
                    f"`{flag}` {self.values[flag]} has changed since the study began. Restore it, or run the study "
                    "again to train on the new content."
                )

    def get_sidecar_path(self, suffix: str) -> Path:
        """Return the path of a study file about this run. It is next to `directory`, which stays an ordinary model."""
        return self.directory.with_name(f"{self.directory.name}.{suffix}")

    def get_translations_path(self, test_name: str) -> Path:
        return self.directory / format_test_set_filename(PREDICTIONS_FILE, test_name)

    def read_progress(self) -> RunProgress:
        path = self.get_sidecar_path("progress.json")
        hint = "Delete it; only the run's recorded training time will be lost."
        return RunProgress(**read_record(path, hint)) if path.is_file() else RunProgress()

    def write_progress(self, progress: RunProgress) -> None:
        write_record(self.get_sidecar_path("progress.json"), asdict(progress))

    @property
    def latest_checkpoint(self) -> Path | None:
        return find_latest_complete_checkpoint(self.directory)

    @property
    def is_finished(self) -> bool:
        """True if the run finished with the current test sets, and its output files still exist."""
        progress = self.read_progress()
        if progress.state != "finished" or progress.test_digest != self.test_digest:
            return False
        if not self.test_names:
            return self.latest_checkpoint is not None
        return all(self.get_translations_path(name).is_file() for name in self.test_names)

    @property
    def state(self) -> RunState:
        """The state to report. A run that cannot start because its pretraining failed counts as failed."""
        saved_state = self.read_progress().state
        if saved_state == "finished":
            return saved_state if self.is_finished else "unfinished"
        is_blocked = self.pretraining is not None and self.pretraining.state == "failed" and not self.has_weights
        return "failed" if is_blocked else saved_state

    @property
    def has_weights(self) -> bool:
        """True if `directory` has a checkpoint or a final model, so that the run no longer needs its pretraining."""
        if self.latest_checkpoint is not None:
            return True
        record = RunRecord.read(self.directory)
        return record is not None and record.finished


type StudyPlan = dict[str, dict[int, Run]]
"""The runs of a study, by variant name and seed."""


class _PretrainingStage(NamedTuple):
    directory: Path
    values: FlagValues


def plan_runs(study: Study, dry_run: DryRunResult) -> StudyPlan:
    """Return the runs of `study`. Directories are named by run key, so an edited study never reuses stale results."""
    stages = _plan_pretraining_stages(study, dry_run)
    test_names = tuple(dry_run.references)
    runs_by_directory: dict[Path, Run] = {}
    first_variants_by_key: dict[str, str] = {}
    plan: StudyPlan = {}
    for name, variant in study.variants.items():
        key = _resolve_run_key(study, variant.values, dry_run.corpus_digests[name])
        first_name = first_variants_by_key.setdefault(key, name)
        if first_name != name:
            logger.warning(f"{name!r} has the same training settings as {first_name!r}, so the two share their runs.")
        directory = _get_variant_directory(study.output_directory / "runs", first_name, key)
        plan[name] = {}
        for seed in variant.seeds:
            values = variant.values | {"seed": seed}
            run = Run(f"{name}, seed {seed}", directory / f"seed-{seed}", values, test_names, dry_run.test_digest)
            if name in stages:
                pretraining = _create_pretraining_run(stages, name, seed)
                run.pretraining = runs_by_directory.setdefault(pretraining.directory, pretraining)
            plan[name][seed] = runs_by_directory.setdefault(run.directory, run)
    return plan


def list_pending_runs(plan: StudyPlan) -> list[Run]:
    """Return the unfinished runs in execution order.

    They are grouped by seed, so that an interrupted study has complete comparisons. A pretraining stage precedes the
    runs that start from it.
    """
    pending_runs: list[Run] = []
    for seed in dict.fromkeys(seed for runs in plan.values() for seed in runs):
        seed_runs = [runs[seed] for runs in plan.values() if seed in runs and not runs[seed].is_finished]
        stages = [run.pretraining for run in seed_runs if run.pretraining is not None and not run.has_weights]
        pending_runs += [stage for stage in stages if not stage.is_finished] + seed_runs
    return list(dict.fromkeys(pending_runs))


def _resolve_run_key(study: Study, values: FlagValues, corpus_digest: str) -> str:
    key = compute_content_key(values, corpus_digest)
    return study.record.key_aliases.get(key, key)


def _get_variant_directory(parent: Path, name: str, key: str) -> Path:
    """Return an existing directory with `key` if there is one, so that a renamed variant keeps its runs."""
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "variant"
    return min(parent.glob(f"*-{key}"), default=parent / f"{slug}-{key}")


def _create_pretraining_run(stages: dict[str, _PretrainingStage], variant_name: str, seed: int) -> Run:
    directory, values = stages[variant_name]
    variant_names = " and ".join(name for name, stage in stages.items() if stage.directory == directory)
    return Run(f"pretraining for {variant_names}, seed {seed}", directory / f"seed-{seed}", values | {"seed": seed})


def _plan_pretraining_stages(study: Study, dry_run: DryRunResult) -> dict[str, _PretrainingStage]:
    """Return the pretraining stage of each variant that has one, by variant name.

    Stages with the same key and different `sampling_period_steps` have the same weights, but record different mean
    losses. A variant that uses that loss needs a stage with its period, and any other variant can use any of them.
    """
    parent = study.output_directory / "pretraining"
    variants_by_key: dict[str, list[tuple[Variant, FlagValues]]] = {}
    for name, variant in study.variants.items():
        if (values := get_pretraining_flags(variant.values)) is not None:
            key = _resolve_run_key(study, values, dry_run.corpus_digests[name])
            variants_by_key.setdefault(key, []).append((variant, values))
    stages = {}
    for key, members in variants_by_key.items():
        required_periods = {
            variant.name: variant.values.get("sampling_period_steps") or 0
            for variant, _ in members
            if uses_pretraining_loss(variant.values)
        }
        suffixes = [path.name.rpartition("-")[2] for path in sorted(parent.glob(f"{key}-period-*"))]
        existing_periods = [int(suffix) for suffix in suffixes if suffix.isdecimal()]
        default_period = [*existing_periods, *required_periods.values(), 0][0]
        for variant, values in members:
            period = required_periods.get(variant.name, default_period)
            stage_values = values | {"sampling_period_steps": period or None}
            stages[variant.name] = _PretrainingStage(parent / f"{key}-period-{period}", stage_values)
    return stages
