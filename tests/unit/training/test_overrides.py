"""What `MLOTrainer` assumes of the private methods of Transformers."""

import ast
import inspect
from pathlib import Path

import pytest
import transformers
from transformers import Seq2SeqTrainer, Trainer

from hf_mlo import MLOTrainer

# For each override: the parameters that it relies on, and a method of `Trainer` that must call it.
OVERRIDES = {
    "_hp_search_setup": (["trial"], "train"),
    "_evaluate": (["trial"], "_maybe_log_save_evaluate"),
    "_wrap_model": (["model", "training", "dataloader"], "_prepare_for_training"),
    "_run_epoch": (["model", "epoch"], "_inner_training_loop"),
    "_maybe_log_save_evaluate": (["tr_loss"], "_run_epoch"),
    "_get_dataloader": (["dataset", "description", "batch_size", "sampler_fn", "is_training"], "get_train_dataloader"),
    "_get_eval_sampler": (["eval_dataset"], "get_test_dataloader"),
    "_load_callback_state": ([], "_init_training_state"),
    "_save_checkpoint": (["model", "trial"], "_maybe_log_save_evaluate"),
    "_save_rng_state": (["output_dir"], "_save_checkpoint"),
    "_save": (["output_dir", "state_dict"], "save_model"),
    "_load_from_checkpoint": (["resume_from_checkpoint", "model"], "train"),
    "_load_best_model": ([], "_finalize_training"),
    "_push_from_checkpoint": (["checkpoint_folder"], "_save_checkpoint"),
    "_finish_current_push": ([], "_finalize_training"),
    "_issue_warnings_after_load": (["load_result"], "_load_from_checkpoint"),
}


def find_used_members(method):
    nodes = ast.walk(ast.parse(f"if True:\n{inspect.getsource(method)}"))
    return {node.attr for node in nodes if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"}


@pytest.mark.parametrize("name", OVERRIDES)
def test_upstream_defines_and_calls_each_overridden_private_method(name):
    expected, caller = OVERRIDES[name]
    assert list(inspect.signature(getattr(Seq2SeqTrainer, name)).parameters)[1:][: len(expected)] == expected
    assert name in find_used_members(getattr(Trainer, caller))


def test_find_used_members_matches_complete_names():
    used_members = find_used_members(Trainer._maybe_log_save_evaluate)
    assert "_save_checkpoint" in used_members
    assert "_save" not in used_members


def test_trainer_has_no_subclass_and_every_private_override_is_listed():
    import hf_mlo.pipeline.run  # noqa: F401

    assert MLOTrainer.__bases__ == (Seq2SeqTrainer,)
    assert not [subclass for subclass in MLOTrainer.__subclasses__() if subclass.__module__.startswith("hf_mlo")]
    private_overrides = {
        name for name in vars(MLOTrainer) if name[0] == "_" != name[1] and hasattr(Seq2SeqTrainer, name)
    }
    assert private_overrides == set(OVERRIDES)


def find_assigned_attributes(source, owner_names):
    return {
        node.attr
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if getattr(node.value, "id", "") in owner_names
    }


def test_no_name_shadows_one_of_upstream():
    root = Path(transformers.__file__).parent
    upstream_names = set(dir(Seq2SeqTrainer))
    for filename in ("trainer.py", "trainer_seq2seq.py"):
        upstream_names |= find_assigned_attributes((root / filename).read_text(encoding="utf-8"), {"self"})
    integrations = (root / "integrations" / "integration_utils.py").read_text(encoding="utf-8")
    upstream_names |= find_assigned_attributes(integrations, {"trainer", "local_trainer"})
    assert "objective" in upstream_names

    members = {name for name, member in vars(MLOTrainer).items() if not getattr(member, "__override__", False)}
    attributes = find_assigned_attributes(inspect.getsource(MLOTrainer), {"self"})
    assert {name for name in (members | attributes) & upstream_names if not name.startswith("__")} == {
        # Each of these has the meaning that it has upstream.
        *("control", "gather_function", "hub_model_id", "label_smoother", "lr_scheduler", "optimizer"),
        *("current_gradient_accumulation_steps", "loss_is_scaled_for_ga", "model_accepts_loss_kwargs"),
        *("_created_lr_scheduler", "_train_batch_size"),
    }
    assert all(hasattr(Seq2SeqTrainer, name) for name in vars(MLOTrainer).keys() - members)
