"""`MLOTrainer` with the `run_options` of the train command."""

import pytest
from transformers import GenerationConfig, PrinterCallback, ProgressCallback, TrainerCallback

from hf_mlo.training.run_options import ModelSaveCallback, ModelSource, RunOptions, Searches, SearchOverrides
from hf_mlo.training.summary import ObjectivesNotice
from tests.helpers.models import make_random_pairs, make_tiny_model
from tests.helpers.tokenizer_pairs import make_tokenizers
from tests.helpers.training import make_trainer


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    return make_tokenizers(tmp_path_factory.mktemp("cache"))


def make_run_trainer(output_directory, tokenizers, **options):
    searches = Searches(
        validation=SearchOverrides(max_length=5),
        final=SearchOverrides(num_beams=3, max_length=7),
        saved=GenerationConfig(num_beams=2, max_length=9),
    )
    run_options = RunOptions(
        tokenizers=tokenizers,
        searches=searches,
        model_source=ModelSource(),
        progress_callback=TrainerCallback(),
        **options,
    )
    extra = {"run_options": run_options, "compute_metrics": lambda _: {}}
    return make_trainer(output_directory, make_tiny_model(), extra=extra, predict_with_generate=True, do_train=True)


def get_last_search(trainer):
    config = trainer._evaluator.last_generation_config
    return config.num_beams, config.max_length


def validate_with_predict_metrics(trainer, **generation_kwargs):
    return trainer.predict_metrics(trainer.eval_dataset, "eval", lambda _: {}, **generation_kwargs)


@pytest.mark.parametrize("validate", [None, validate_with_predict_metrics])
def test_validation_and_final_scores_use_separate_searches(validate, tokenizers, tmp_path):
    trainer = make_run_trainer(tmp_path, tokenizers, validate=validate)
    model_config, compute_metrics = trainer.model.generation_config.to_dict(), trainer.compute_metrics
    trainer.evaluate()
    assert get_last_search(trainer) == (1, 5)
    assert trainer.predict_metrics(make_random_pairs(2), "predict", lambda _: {"score": 1})["predict_score"] == 1
    assert get_last_search(trainer) == (3, 7)
    assert trainer.model.generation_config.to_dict() == model_config
    assert trainer.compute_metrics is compute_metrics


def test_save_model_writes_saved_search_and_notifies_callbacks(tokenizers, tmp_path):
    class MarkerCallback(ModelSaveCallback):
        def on_model_save(self, directory):
            (directory / "marker").touch()

    trainer = make_run_trainer(tmp_path, tokenizers)
    trainer.model.generation_config.length_penalty = 2.0  # `save_pretrained` rejects this with one beam.
    original_searches = trainer.searches
    trainer.add_callback(MarkerCallback())
    trainer.set_length_penalty(0.6)
    trainer.save_model()
    saved = GenerationConfig.from_pretrained(tmp_path)
    assert (saved.num_beams, saved.max_length, saved.length_penalty) == (2, 9, 0.6)
    assert (tmp_path / "marker").exists() and (tmp_path / "tokenizer_config.json").exists()
    assert trainer.model.generation_config.length_penalty == 2.0
    assert original_searches.saved.length_penalty is original_searches.final.length_penalty is None


def test_card_describes_final_and_saved_searches(tokenizers, tmp_path):
    card = make_run_trainer(tmp_path, tokenizers, card_fields={"data": "local files"}).build_model_card()
    assert (card.generation.num_beams, card.saved_generation.num_beams, card.data) == (3, 2, "local files")


def test_progress_callback_replaces_default_output(tokenizers, tmp_path):
    callback_types = set(map(type, make_run_trainer(tmp_path, tokenizers).callback_handler.callbacks))
    assert TrainerCallback in callback_types
    assert not callback_types & {PrinterCallback, ProgressCallback, ObjectivesNotice}
