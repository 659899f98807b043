"""The behaviours that depend on the format version under which a run started."""

from dataclasses import dataclass, replace
from pathlib import Path

from hf_mlo.pipeline.run_state.run_record import FORMAT_VERSION


@dataclass(frozen=True)
class Compatibility:
    """How to prepare a run so that it matches its checkpoints. The defaults are those of a new run.

    `legacy_format.resolve_compatibility` creates it, so that no other module tests a format version to prepare a run.

    Attributes:
        supports_placeholder_masks: `keep_placeholders` has an effect.
        whole_words: The value of that field for a new Moses preprocessing step.
        uses_legacy_resize: New tokens are added by `resize_embeddings_as_format_1`, not by `fit_vocabulary`.
        keeps_model_search: The saved generation config keeps the starting model's beam width and length limit.
        obeys_drop_last: Batches by length respect `dataloader_drop_last`.
        records_launcher_precision: The record has `bf16` or `fp16` even if it came from `accelerate launch`.
        classifies_columns: The content of a table's columns determines its header and its text columns.
        checks_corpora: Corpora are checked for copied targets, shifted lines and swapped sides.
        drops_all_overlap: Overlap is dropped from every corpus, by target too, and the starting model's pairs are
            never held out.
        drops_long_pairs: A training pair that exceeds a length limit is dropped, not truncated. False for a
            command of Transformers' script, whose length flags mean truncation.
        adapts_generation_config: `generation_config` is saved with the model. Without that flag, the starting model's
            search settings that exclude the training targets are dropped.
        saves_direction_prefixes: Evaluation sets and the saved model use the prefix of each training direction.
        selects_across_stages: Checkpoints of both stages compete for the best model. False for the runs of a study.
        saved_tokenizer_directory: If set, the tokenizer is loaded from there, because rebuilding could change it.
    """

    first_format: int = FORMAT_VERSION
    supports_placeholder_masks: bool = True
    whole_words: bool = True
    uses_legacy_resize: bool = False
    keeps_model_search: bool = True
    obeys_drop_last: bool = True
    records_launcher_precision: bool = True
    classifies_columns: bool = True
    checks_corpora: bool = True
    drops_all_overlap: bool = True
    drops_long_pairs: bool = True
    adapts_generation_config: bool = True
    saves_direction_prefixes: bool = True
    selects_across_stages: bool = True
    saved_tokenizer_directory: Path | None = None


FORMAT_2 = Compatibility(
    first_format=2,
    classifies_columns=False,
    checks_corpora=False,
    drops_all_overlap=False,
    drops_long_pairs=False,
    adapts_generation_config=False,
    saves_direction_prefixes=False,
    selects_across_stages=False,
)
FORMAT_1 = replace(
    FORMAT_2,
    first_format=1,
    supports_placeholder_masks=False,
    whole_words=False,
    uses_legacy_resize=True,
    keeps_model_search=False,
    obeys_drop_last=False,
    records_launcher_precision=False,
)
