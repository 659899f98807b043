"""The run record and the run keys of a study must agree on which flags affect the weights."""

from dataclasses import fields

from hf_mlo.config import run_identity
from hf_mlo.config.flags import ARGUMENT_GROUPS
from hf_mlo.training.arguments import MLO_ARGUMENT_DEFAULTS

RECORDED_FLAGS = {
    *run_identity.SEQUENCE_LENGTH_FLAGS,
    *run_identity.DURATION_FLAGS,
    *run_identity.OPTIMIZATION_FLAGS,
    *run_identity.SELECTION_FLAGS,
    *run_identity.VALIDATION_SEARCH_FLAGS,
    *run_identity.VALIDATION_SCORING_FLAGS,
}
UNHASHED_FLAGS = run_identity.FLAGS_WITHOUT_EFFECT_ON_WEIGHTS | run_identity.CORPUS_FLAGS


def test_run_keys_cover_every_recorded_flag():
    assert RECORDED_FLAGS.isdisjoint(UNHASHED_FLAGS)


def test_record_covers_every_mlo_argument():
    assert set(MLO_ARGUMENT_DEFAULTS) <= RECORDED_FLAGS


def test_groups_contain_only_existing_flags():
    flags = {field.name for group in ARGUMENT_GROUPS for field in fields(group)}
    assert (RECORDED_FLAGS | UNHASHED_FLAGS) - flags == {"world_size"}  # A property of the training arguments.
