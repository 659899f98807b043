"""Read a study file: its variants, their seeds, and the control with which each variant is compared."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from hf_mlo.config.command import find_surviving_overrides
from hf_mlo.config.defaults import LAST_LEGACY_FORMAT
from hf_mlo.config.flags import convert_values
from hf_mlo.config.old_flags import convert_old_flags, get_old_flag_rules
from hf_mlo.config.parsing import check_declared_version, read_mapping
from hf_mlo.config.recipes import (
    is_bundled,
    merge_values,
    parse_mapping,
    read_recipe,
    read_run_recipe,
    resolve_code_references,
)
from hf_mlo.config.settings import resolve_settings
from hf_mlo.config.unused_arguments import warn_about_unused_values
from hf_mlo.errors import UsageError
from hf_mlo.experiments.run_flags import (
    FlagValues,
    get_control_flags,
    is_pretraining_only,
    is_same_training,
    normalize_flags,
    pin_code_references,
    uses_second_stage,
)
from hf_mlo.experiments.study_directory import StudyRecord, read_study_record
from hf_mlo.utils.limits import check_limit
from hf_mlo.utils.package_data import get_bundled_directory

FORMAT_VERSION = 1
CONTROL_NAME = "control"

_STUDY_KEYS = ("format_version", "recipe", "settings", "seeds", "control", "variants", "output_dir")
_DEFAULT_SEED_COUNT = 3
# Flags that a study cannot set, each with a hint. A recipe may contain them because it is also used by `hf-mlo train`,
# so they are dropped from recipes, and rejected in the study file and on the command line.
_RESERVED_FLAGS = {
    "seed": "List the seeds under `seeds`.",
    "output_dir": "Each run gets a subdirectory of the study file's top-level `output_dir`.",
    "logging_dir": "TensorBoard's files are written to each run's directory.",
    "overwrite_output_dir": "To start again, choose another `output_dir`.",
    "resume_from_checkpoint": "The same command resumes a study.",
    "stop_after_pretraining": "A study shares pretraining automatically.",
    "save_only_model": "A study needs complete checkpoints to resume.",
    "study_format": "A study keeps the format under which it started.",
    "push_to_hub": "Push the run that you choose after the study has finished.",
}


@dataclass
class Variant:
    """One configuration of a study, which is trained once for each seed.

    Attributes:
        values: Its normalized train flags.
        compared_with: The names of the variants with which it is compared, its control first.
        is_generated: True for a control that was added automatically.
        explicit_values: The flags that its entry in the study file sets. Empty if it is `cross_entropy_only`.
        resolved_values: Its `RunSettings.values`, which include the flags that have no effect.
    """

    name: str
    values: FlagValues
    seeds: list[int]
    compared_with: list[str] = field(default_factory=list)
    is_generated: bool = False
    explicit_values: FlagValues = field(default_factory=dict)
    resolved_values: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Study:
    path: Path
    output_directory: Path
    variants: dict[str, Variant]
    record: StudyRecord

    @property
    def name(self) -> str:
        return self.path.stem


def read_study(
    path: Path, flags: FlagValues | None = None, seeds: Sequence[int] | None = None, output_dir: str | None = None
) -> Study:
    """Read a study file, add its controls, and validate everything that requires neither a corpus nor a model.

    `flags` override the file's `settings`, `seeds` replaces the seeds of every variant, and `output_dir` replaces the
    file's `output_dir`.
    """
    with prefix_errors(str(path)):
        document = _read_study_file(path)
        output_directory = Path(output_dir or document.get("output_dir") or f"runs/{path.stem}_study")
        record = read_study_record(output_directory)
        shared_values = {"study_format": record.run_format} | merge_values(
            _parse_flag_values(document.get("settings"), "`settings`", path.parent),
            _parse_flag_values(flags, "the flags"),
        )

        def build_base_values(recipes: object) -> FlagValues:
            return merge_values(_read_recipes(recipes, path.parent), shared_values)

        def list_user_layers(recipes: object) -> list[FlagValues]:
            names = _parse_names(recipes, "recipe")
            return [*(read_recipe(name, path.parent, include_bundled=False) for name in names), shared_values]

        study_values = build_base_values(document.get("recipe"))
        study_values = _keep_user_overrides(study_values, list_user_layers(document.get("recipe")))
        study_seeds = _parse_seeds(document.get("seeds", _DEFAULT_SEED_COUNT))
        variants = {}
        for name, entry in document["variants"].items():
            with prefix_errors(f"variant {name!r}"):
                entry = _parse_mapping(entry, "A variant")
                base_values = build_base_values(entry["recipe"]) if "recipe" in entry else study_values
                user_layers = list_user_layers(entry.pop("recipe", document.get("recipe")))
                variant_seeds = _parse_seeds(entry.pop("seeds", study_seeds))
                if seeds:
                    variant_seeds = _parse_seeds(list(seeds))
                variants[name] = _parse_variant(name, entry, base_values, user_layers, variant_seeds, path.parent)
        if document.get("control", True):
            variants = _add_controls(variants, study_values)
        _validate_comparisons(variants)
    _warn_about_unused_flags(variants, None if is_bundled(path) else document.get("settings") or {}, flags or {})
    return Study(path, output_directory, variants, record)


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Prepend `prefix` to the message of a `UsageError`, unless the message already starts with it."""
    try:
        yield
    except UsageError as error:
        raise UsageError(str(error) if str(error).startswith(prefix) else f"{prefix}: {error}") from error


def _read_study_file(path: Path) -> dict[str, Any]:
    document = read_mapping(path)
    check_declared_version(document, FORMAT_VERSION, path)
    for key in document:
        if key not in _STUDY_KEYS:
            matches = difflib.get_close_matches(str(key), _STUDY_KEYS, n=1)
            hint = f"Did you mean `{matches[0]}`?" if matches else "Flags of `hf-mlo train` go under `settings`."
            raise UsageError(f"A study has no key `{key}`. {hint}")
    if not isinstance(document.get("variants"), dict) or not document["variants"]:
        raise UsageError("`variants` must map each name to its flags, such as `MLO: {scheduled_sampling: none}`.")
    check_limit("variants", len(document["variants"]), "The number of `variants`", "Split the study.")
    if not isinstance(document.get("control", True), bool):
        raise UsageError(f"`control` must be true or false; got {document['control']!r}. See `compare_with`.")
    if not isinstance(document.get("output_dir", ""), str):
        raise UsageError(f"`output_dir` must be a path; got {document['output_dir']!r}. Put it in quotes.")
    return document | {"variants": _restore_variant_names(document["variants"], path)}


def _restore_variant_names(variants: dict[Any, Any], path: Path) -> dict[str, Any]:
    """Key `variants` by the source text of their names. YAML parses names like 1.10, 007 or null as non-strings."""
    if all(isinstance(name, str) for name in variants):
        return variants
    root: Any = yaml.compose(path.read_text(encoding="utf-8-sig"), yaml.SafeLoader)
    names = [name.value for key, node in root.value if key.value == "variants" for name, _ in node.value]
    if len(names) != len(variants):
        raise UsageError(f"YAML parses two of the names {', '.join(names)} as the same value. Put them in quotes.")
    return dict(zip(names, variants.values(), strict=True))


def _parse_mapping(value: object, subject: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise UsageError(f"{subject} must contain `name: value` lines, such as `learning_rate: 0.001`; got {value!r}.")
    return dict(value or {})


def _parse_names(value: object, key: str) -> list[str]:
    """Return the distinct names in `value`, which is None, a name or a list of names."""
    if value is None:
        return []
    names: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"`{key}` takes a name or a list of names; got {value!r}. Put a number in quotes.")
    return list(dict.fromkeys(names))


def _parse_seeds(value: object) -> list[int]:
    """Return the seeds in `value`, which is a list, or a count N that stands for 1 to N."""
    seeds = value
    if type(value) is int:  # `isinstance` would accept a bool.
        check_limit("seeds", value, "A count of `seeds`", f"For one seed, write [{value}].")
        seeds = list(range(1, value + 1))
    if not (
        isinstance(seeds, list) and seeds and all(type(seed) is int for seed in seeds) and len(set(seeds)) == len(seeds)
    ):
        raise UsageError(f"`seeds` must be a count (3), or a list of distinct integers ([1, 2]); got {value!r}.")
    check_limit("seeds", len(seeds), "The number of `seeds`")
    for seed in seeds:
        check_limit("seed", seed, "Each of `seeds`")
    return seeds


def _read_recipes(recipes: object, base_directory: Path) -> FlagValues:
    """Return the merged flags of `recipes`, the value of a `recipe` key, without the reserved flags."""
    values: FlagValues = {}
    for name in _parse_names(recipes, "recipe"):
        recipe = read_run_recipe(name, base_directory)
        if "variants" in recipe:  # `name` resolved to a study file that has the same name as a bundled recipe.
            recipe = read_run_recipe(name, get_bundled_directory("training_args"))
        values = merge_values(values, convert_old_flags(convert_values(recipe, f"the recipe {name}")))
    return {name: value for name, value in values.items() if name not in _RESERVED_FLAGS}


def _keep_user_overrides(values: FlagValues, user_layers: list[FlagValues]) -> FlagValues:
    """Add to `values` the `config_overrides` of `user_layers` that a saved model would otherwise have removed."""
    if not values.get("model_name_or_path") or values["study_format"] <= LAST_LEGACY_FORMAT:
        return values
    overrides: dict[str, Any] = {}
    for layer in user_layers:
        overrides |= find_surviving_overrides(layer, values, "the study")
    if not overrides:
        return values
    return values | {"config_overrides": overrides | parse_mapping(values.get("config_overrides"))}


def _parse_flag_values(mapping: object, origin: str, base_directory: Path = Path()) -> FlagValues:
    """Validate and convert flags from the study file or the command line. `origin` names their source in errors."""
    values = _parse_mapping(mapping, origin)
    for name in values:
        if name in _RESERVED_FLAGS:
            raise UsageError(f"A study cannot set `{name}` in {origin}. {_RESERVED_FLAGS[name]}")
    return convert_old_flags(convert_values(resolve_code_references(values, base_directory), origin))


def _parse_variant(
    name: str,
    entry: dict[str, Any],
    base_values: FlagValues,
    user_layers: list[FlagValues],
    seeds: list[int],
    base_directory: Path,
) -> Variant:
    if not name.strip() or len(name.splitlines()) > 1 or any(character < " " for character in name):
        raise UsageError("A variant's name must be one line of visible text.")
    compared_with = _parse_names(entry.pop("compare_with", None), "compare_with")
    cross_entropy_only = entry.pop("cross_entropy_only", False)
    if not isinstance(cross_entropy_only, bool):
        raise UsageError(f"`cross_entropy_only` must be true or false; got {cross_entropy_only!r}.")
    explicit_values = _parse_flag_values(entry, "this variant", base_directory)
    merged_values = merge_values(get_control_flags(base_values) if cross_entropy_only else base_values, explicit_values)
    merged_values = _keep_user_overrides(merged_values, user_layers)
    values = _finalize_flags(merged_values)
    if cross_entropy_only and not is_same_training(values, get_control_flags(values)):
        raise UsageError("It sets `cross_entropy_only`, and also enables a method. Remove one of the two.")
    if uses_second_stage(values) and is_pretraining_only(values):
        raise UsageError(
            "MLO, sampling and other second-stage terms would never start: `num_train_epochs` includes "
            "`mle_pretrain_epochs`. Increase `num_train_epochs`."
        )
    return Variant(
        name,
        values,
        seeds,
        compared_with,
        explicit_values={} if cross_entropy_only else explicit_values,
        resolved_values=resolve_settings(merged_values).values,
    )


def _finalize_flags(values: FlagValues) -> FlagValues:
    """Validate the flags of a run, add a study's defaults, normalize them, and pin their code references."""
    if "logging_steps" not in values:
        values = {"logging_strategy": "epoch"} | values  # Otherwise a short run would log nothing to plot.
    args = resolve_settings(values).training
    if not (args.do_train and args.do_predict and args.predict_with_generate):
        raise UsageError(
            "Each run of a study must train, and translate a test set. Set `train_file` and `test_file`, and omit "
            "`do_train`, `do_predict` and `predict_with_generate`. To tune, pass the validation corpus as `test_file`."
        )
    if args.metric_for_best_model:
        # Make the default explicit: it depends on second-stage flags, but may drive the schedule during pretraining.
        values = values | {"metric_for_best_model": args.metric_for_best_model}
    return pin_code_references(normalize_flags(values))


def _add_controls(variants: dict[str, Variant], study_values: FlagValues) -> dict[str, Variant]:
    """Return `variants` and their controls, with each control before the first variant that is compared with it.

    A variant's control has the same flags with every method disabled. A variant that enables no method is compared
    with the control of `study_values`. A variant named "control" replaces all generated controls.
    """
    main_control_values = None
    with suppress(UsageError):  # `study_values` need not be a valid run: each variant may name a different model.
        main_control_values = _finalize_flags(get_control_flags(study_values))
    result: dict[str, Variant] = {}
    for variant in variants.values():
        control = variants.get(CONTROL_NAME) or _find_control(variant, variants | result, main_control_values)
        if control is not None and control is not variant:
            if control.is_generated:
                if control.name in variants:
                    raise UsageError(f"The name {control.name!r} is needed for a control. Rename that variant.")
                control.seeds = list(dict.fromkeys(control.seeds + variant.seeds))
            result.setdefault(control.name, control)
            variant.compared_with = list(dict.fromkeys([control.name, *variant.compared_with]))
        result.setdefault(variant.name, variant)
    return result


def _find_control(
    variant: Variant, candidates: dict[str, Variant], main_control_values: FlagValues | None
) -> Variant | None:
    """Return the candidate that is the control of `variant`, or generate that control if no candidate matches."""
    control_values = get_control_flags(variant.values)
    if is_same_training(control_values, variant.values):
        if main_control_values is None:
            return None
        control_values = main_control_values
    for candidate in candidates.values():
        if is_same_training(candidate.values, control_values):
            return candidate
    is_main_control = main_control_values is not None and is_same_training(control_values, main_control_values)
    name = CONTROL_NAME if is_main_control else f"{CONTROL_NAME} for {variant.name}"
    return Variant(name, control_values, seeds=[], is_generated=True)


def _validate_comparisons(variants: dict[str, Variant]) -> None:
    for variant in variants.values():
        for name in variant.compared_with:
            if name not in variants or name == variant.name:
                choices = ", ".join(repr(other_name) for other_name in variants if other_name != variant.name)
                raise UsageError(f"`compare_with` of {variant.name!r} has {name!r}. Choose from: {choices}.")
            if not set(variant.seeds) & set(variants[name].seeds):
                raise UsageError(
                    f"{variant.name!r} is compared with {name!r} seed by seed, but their seeds are {variant.seeds} and "
                    f"{variants[name].seeds}. They need at least one in common."
                )


def _warn_about_unused_flags(variants: dict[str, Variant], settings: FlagValues | None, flags: FlagValues) -> None:
    """Warn about each shared flag that no variant uses, and about each variant's unused flags.

    `settings` is None for a bundled study, in which case only the command-line `flags` are checked.
    """
    user_variants = [variant for variant in variants.values() if not variant.is_generated]
    shared_values = (settings or {}) | flags
    runs = [variant.resolved_values for variant in user_variants]
    warn_about_unused_values(shared_values, runs, *get_old_flag_rules(shared_values))
    if settings is not None:
        for variant in user_variants:
            prefix = f"In variant {variant.name!r}, "
            warn_about_unused_values(variant.explicit_values, [variant.resolved_values], message_prefix=prefix)
