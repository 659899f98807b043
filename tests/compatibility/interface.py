"""Reads the documented interface of the imported hf-mlo. `write_format_2.py` runs this module under that release."""

import inspect
import io
import re
from contextlib import redirect_stdout, suppress
from dataclasses import MISSING, fields
from pkgutil import resolve_name

from transformers import PreTrainedConfig, Seq2SeqTrainingArguments

import hf_mlo
from hf_mlo.cli import main

COMMANDS = ("train", "translate", "export", "corpus", "score", "compare", "experiment", "plot", "average")
# The classes and functions that the release's README and docs show.
DOCUMENTED_CALLABLES = (
    "hf_mlo:LossTerm.build",
    "hf_mlo:LossTerm.forward",
    "hf_mlo:MLOTrainer",
    "hf_mlo:MLOTrainer.compute_loss",
    "hf_mlo:MLOTrainer.create_model_card",
    "hf_mlo:MLOTrainer.push_to_hub",
    "hf_mlo:MLOTrainer.train",
    "hf_mlo:RNNSearchForConditionalGeneration",
    "hf_mlo:RNNSearchForConditionalGeneration.forward",
    "hf_mlo:ScheduledSamplingCallback",
    "hf_mlo:ScheduledSamplingCallback.probability_for",
    "hf_mlo:Translator.__call__",
    "hf_mlo:Translator.check",
    "hf_mlo:Translator.from_pretrained",
    "hf_mlo:Translator.stream",
    "hf_mlo.experiments.significance:paired_difference",
    "hf_mlo.metrics.evaluate_metrics:load_metric",
    "hf_mlo.metrics.scores:ScoreOptions",
    "hf_mlo.metrics.scores:compute_score",
)


def list_flags(command):
    """Return the flags of `command`, without those of Transformers, which change with its version."""
    with redirect_stdout(io.StringIO()) as stdout, suppress(SystemExit):
        main([command, "--help_all" if command == "train" else "--help"])
    flags = set(re.findall(r"^  (?:-\w, )?--(\w+)", stdout.getvalue(), re.M))
    upstream_flags = {field.name for field in fields(Seq2SeqTrainingArguments)} if command == "train" else set()
    return sorted(name for name in flags - upstream_flags if name.removeprefix("no_") not in upstream_flags)


def list_parameters(callable_name):
    """Return `[name, kind, repr(default) or None]` for each named parameter, so not for `*args` or `**kwargs`."""
    return [
        [parameter.name, parameter.kind.name, None if parameter.default is parameter.empty else repr(parameter.default)]
        for parameter in inspect.signature(resolve_name(callable_name)).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def get_flag_defaults(argument_groups):
    """Return the defaults of the train flags in the dataclasses `argument_groups`, without those of Transformers."""
    defaults = {}
    for group in argument_groups:
        defaults |= _get_added_defaults(group, Seq2SeqTrainingArguments)
    return defaults


def get_config_defaults():
    return _get_added_defaults(hf_mlo.RNNSearchConfig, PreTrainedConfig)


def _get_added_defaults(dataclass, upstream_dataclass):
    upstream_names = {field.name for field in fields(upstream_dataclass)}
    return {
        field.name: field.default
        for field in fields(dataclass)
        if field.name not in upstream_names and field.default is not MISSING
    }
