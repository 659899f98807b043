"""A model is not scored in a direction that it lacks."""

import pytest

from tests.helpers.runs import format_flags, make_run_flags, run_train, write_corpus


@pytest.fixture(scope="module")
def french_flags(tmp_path_factory):
    """The flags that score a German-to-English model on one pair that is declared German to French."""
    corpus = write_corpus(tmp_path_factory.mktemp("direction") / "data", (("train", 48), ("test", 1)))
    model = corpus.with_name("model")
    assert run_train(*make_run_flags(corpus, model, validation_file=None, test_file=None)) == 0
    files = {f"{split}_file": f"{corpus / split}.de,{corpus / split}.en" for split in ("train", "test")}
    flags = {"target_lang": "fr", "trust_data": True, "max_steps": 1, "val_max_target_length": 8, "use_cpu": True}
    return {"model_name_or_path": model, "cache_dir": corpus / "cache", **files, **flags}


@pytest.mark.parametrize(("source_prefix", "expected_status"), [(None, 2), ("", 0)])
def test_scoring_rejects_missing_direction(french_flags, tmp_path, capsys, source_prefix, expected_status):
    flags = french_flags | {"train_file": None, "source_prefix": source_prefix, "output_dir": tmp_path}
    assert run_train(*format_flags(**flags)) == expected_status
    assert ("has no tag or prefix for de to fr" in capsys.readouterr().err) == bool(expected_status)


def test_training_skips_the_score_before_training(french_flags, tmp_path, capsys):
    assert run_train(*format_flags(**french_flags, output_dir=tmp_path, predict_with_generate=True)) == 0
    output = capsys.readouterr()
    assert "gets no score from before training" in output.err and "Test, 1 sentence:" in output.out
    assert not list(tmp_path.glob("before_*"))
