"""Warns about flags of `hf-mlo translate` and `hf-mlo export` that have no effect."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from hf_mlo.tokenization.language_tags import get_language_tags, get_prefix_tags, get_task_prefixes
from hf_mlo.utils.unused_flags import UnusedFlagRule, make_single_beam_rule, warn_about_unused_flags

if TYPE_CHECKING:
    from hf_mlo.inference.translator import Translator


def warn_about_unused_translate_flags(args: argparse.Namespace, translator: "Translator", is_document: bool) -> None:
    model, tokenizers = translator.model, translator.tokenizers
    uses_languages = (
        is_document
        or args.glossary
        or args.memory
        or tokenizers.saved_target_lang  # The flags are then validated against the saved languages.
        or get_task_prefixes(model.config)
        or get_language_tags(tokenizers.source)
        or get_prefix_tags(tokenizers.source)
    )
    warn_about_unused_flags(
        vars(args),
        _make_revision_rule(args),
        make_single_beam_rule(max(args.num_beams or model.generation_config.num_beams or 1, args.n_best or 1)),
        (not uses_languages, "source_lang target_lang", "the model has no language tags. T5 takes a --source_prefix"),
    )


def warn_about_unused_export_flags(args: argparse.Namespace) -> None:
    encoding_rule = (args.input is None, "encoding", "there is no --input")
    warn_about_unused_flags(vars(args), _make_revision_rule(args), encoding_rule)


def _make_revision_rule(args: argparse.Namespace) -> UnusedFlagRule:
    return args.revision != "main" and Path(args.model).is_dir(), "revision", "the model is a local directory"
