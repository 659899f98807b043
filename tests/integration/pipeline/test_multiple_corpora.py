"""Runs on several corpora, each with its own weight and direction."""

import shutil
from collections import Counter

import pytest
import yaml

from hf_mlo import MLOTrainer, Translator
from hf_mlo.cli import main
from hf_mlo.tokenization.pair import TokenizerPair
from tests.helpers.fine_tuning import FAMILIES, make_fine_tuning_flags, run_fine_tuning, save_family
from tests.helpers.runs import (
    load_saved_weights,
    make_run_flags,
    read_json,
    read_lines,
    read_results,
    read_trainer_state,
    run_on_two_ranks,
    run_train,
    write_corpus,
)
from tests.helpers.studies import patch_run_processes
from tests.helpers.training import assert_identical

REVERSE_OPTIONS = "source_lang=en,target_lang=de"
FAST_OVERRIDES = {
    "scheduled_sampling": "none",
    "teacher_forcing_probability": None,
    "metrics": "bleu",
    "score_before": False,
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"), (("train", 12), ("validation", 4), ("test", 5)))


@pytest.fixture
def training_pairs(monkeypatch):
    """The source IDs and labels of each training pair, in the order in which `compute_loss` receives them."""
    rows, compute_loss = [], MLOTrainer.compute_loss

    def record_and_compute_loss(self, model, inputs, *args, **kwargs):
        if self.model.training:
            for source, mask, labels in zip(*map(inputs.get, ("input_ids", "attention_mask", "labels")), strict=True):
                rows.append((tuple(source[mask > 0].tolist()), tuple(labels[labels >= 0].tolist())))
        return compute_loss(self, model, inputs, *args, **kwargs)

    monkeypatch.setattr(MLOTrainer, "compute_loss", record_and_compute_loss)
    return rows


@pytest.mark.parametrize("family", ["t5", "marian", "mbart", "mbart50", "m2m100", "nllb"])
def test_each_corpus_is_trained_and_scored_in_its_direction(family, corpus, tmp_path, training_pairs):
    base_directory, run_directory = tmp_path / "base", tmp_path / "run"
    save_family(family, base_directory, **{"target_codes": ("eng", "deu")} if family == "marian" else {})
    german, english = FAMILIES[family][1:3]
    forward, reverse = {"source_lang": german, "target_lang": english}, {"source_lang": english, "target_lang": german}
    if family == "t5":
        forward["source_prefix"], reverse["source_prefix"] = "German to English: ", "English, to German: "
    options = "".join(f",{name}={value}" for name, value in reverse.items())
    files = {
        f"{name}_file": [f"forward={corpus / name}", f"reverse={corpus / name}{options}"] for name in ("train", "test")
    }
    files["train_file"][1] += ",weight=2"
    overrides = {"max_steps": None, "num_train_epochs": 1, "learning_rate": 1e-3, "score_before": True}
    assert run_fine_tuning(corpus, base_directory, run_directory, **FAST_OVERRIDES | forward | files | overrides) == 0

    expected = Counter()
    for name, language_options, (source, target), weight in (
        ("forward", forward, ("de", "en"), 1),
        ("reverse", reverse, ("en", "de"), 2),
    ):
        # Without language options, the saved model translates the run's main language pair.
        trained_translator = Translator.from_pretrained(
            run_directory, device="cpu", **language_options if name == "reverse" else {}
        )
        base_translator = Translator.from_pretrained(base_directory, device="cpu", **language_options)
        sources = read_lines(corpus / f"test.{source}")
        assert read_lines(run_directory / f"generated_predictions_{name}.txt") == trained_translator(sources)
        assert read_lines(run_directory / f"before_predictions_{name}.txt") == base_translator(sources, max_length=12)
        assert read_lines(run_directory / f"predict_{name}.reference.txt") == read_lines(corpus / f"test.{target}")
        tokenizers = TokenizerPair.from_pretrained(base_directory, **language_options)
        ids = tokenizers.encode_sources(read_lines(corpus / f"train.{source}"))
        labels = tokenizers.encode_targets(read_lines(corpus / f"train.{target}"))
        expected.update(list(zip(map(tuple, ids), map(tuple, labels), strict=True)) * weight)
    assert Counter(training_pairs) == expected
    assert "| 12 | 2 | 66.7% |" in (run_directory / "README.md").read_text()


def test_mixture_recipe_selects_by_weighted_mean_of_validation_sets(corpus, tmp_path, caplog):
    reverse = {"source_lang": "en", "target_lang": "zh", "source_prefix": "<zh> "}
    paths = {split: f"{corpus / split}.en,{corpus / split}.de" for split in ("train", "validation")}
    recipe = {
        "train_file": [str(corpus / "train"), {"corpus": paths["train"], "weight": 0.5, **reverse}],
        "validation_file": [
            f"a={corpus / 'validation'},weight=3",
            {"name": "b", "corpus": paths["validation"], **reverse},
        ],
    }
    (tmp_path / "mix.yaml").write_text(yaml.safe_dump(recipe))
    overrides = {"train_file": None, "validation_file": None, "metric_for_best_model": "chrf", "mle_pretrain_epochs": 0}
    assert (
        run_train(
            tmp_path / "mix.yaml", *make_run_flags(corpus, tmp_path / "run", **overrides, early_stopping_patience=5)
        )
        == 0
    )
    state, metrics = read_trainer_state(tmp_path / "run"), read_results(tmp_path / "run")
    eval_records = [record for record in state["log_history"] if "eval_chrf" in record]
    assert len(eval_records) == 2
    for record in (*eval_records, metrics):
        for name in ("chrf", "loss"):
            assert record[f"eval_{name}"] == pytest.approx(
                (3 * record[f"eval_a_{name}"] + record[f"eval_b_{name}"]) / 4
            )
    assert metrics["eval_a_loss"] != metrics["eval_b_loss"]
    assert state["best_metric"] == max(record["eval_chrf"] for record in eval_records)
    assert ("tok:zh" in metrics["eval_a_bleu_signature"], "tok:zh" in metrics["eval_b_bleu_signature"]) == (False, True)
    assert metrics["train_samples"] == 18
    assert "early stopping is disabled" not in caplog.text


def make_mixture_flags(corpus, directory, **overrides):
    files = [f"{corpus / 'train'},weight=1.4", f"{corpus / 'train'},{REVERSE_OPTIONS},source_prefix=de: ,weight=0.4"]
    settings = {"train_file": files, "per_device_train_batch_size": 4, "save_steps": 2, "save_total_limit": 99}
    settings |= {"validation_file": None, "test_file": None, "mle_pretrain_epochs": 0}
    return make_run_flags(corpus, directory, **settings | overrides)


def copy_checkpoint(step, source_directory, target_directory):
    shutil.copytree(source_directory / f"checkpoint-{step}", target_directory / f"checkpoint-{step}")
    return target_directory


@pytest.mark.parametrize("batching", [{"train_sampling_strategy": "random"}, {"max_tokens_per_batch": 60}])
def test_mixture_resumes_exactly_and_rejects_changed_weights(batching, corpus, tmp_path, training_pairs, capsys):
    assert run_train(*make_mixture_flags(corpus, tmp_path / "uninterrupted", **batching)) == 0
    all_pairs = list(training_pairs)
    assert len(all_pairs) == 2 * (17 + 5)
    assert Counter(all_pairs[:22]) != Counter(all_pairs[22:])
    steps = read_trainer_state(tmp_path / "uninterrupted")["global_step"]
    run_directory = copy_checkpoint(steps // 4 * 2 + 2, tmp_path / "uninterrupted", tmp_path / "run")
    changed_arguments = [
        argument.replace("weight=0.4", "weight=0.5")
        for argument in make_mixture_flags(corpus, run_directory, **batching)
    ]
    assert run_train(*changed_arguments) == 2
    assert "the training data (--train_file) differs" in capsys.readouterr().err
    training_pairs.clear()
    assert run_train(*make_mixture_flags(corpus, run_directory, **batching)) == 0
    assert 0 < len(training_pairs) < 22
    assert training_pairs == all_pairs[-len(training_pairs) :]
    assert_identical(load_saved_weights(run_directory), load_saved_weights(tmp_path / "uninterrupted"))


def test_two_ranks_resume_mixture_exactly_and_reuse_baseline_predictions(corpus, tmp_path):
    save_family("nllb", tmp_path / "base")

    def train_on_two_ranks(directory):
        files = {
            f"{name}_file": [corpus / name, f"{corpus / name},{REVERSE_OPTIONS}"]
            for name in ("train", "validation", "test")
        }
        files["train_file"][1] += ",weight=0.3"
        overrides = {"max_steps": 8, "per_device_train_batch_size": 2, "save_steps": 5, "save_strategy": "steps"}
        overrides |= {
            "per_device_eval_batch_size": 2,
            "config_overrides": "dropout=0.1",
            "load_best_model_at_end": False,
        }
        arguments = make_fine_tuning_flags(
            corpus, tmp_path / "base", directory, **FAST_OVERRIDES | files | overrides | {"score_before": True}
        )
        return run_on_two_ranks("run_translation.py", *arguments).stderr

    assert "translating with the starting model" in train_on_two_ranks(tmp_path / "uninterrupted")
    resumed = copy_checkpoint(5, tmp_path / "uninterrupted", tmp_path / "run")
    for path in (tmp_path / "uninterrupted").glob("before_predictions*"):
        shutil.copy(path, resumed)
    assert "translating with the starting model" not in train_on_two_ranks(resumed)
    assert_identical(load_saved_weights(resumed), load_saved_weights(tmp_path / "uninterrupted"))
    translator = Translator.from_pretrained(tmp_path / "base", source_lang="en", target_lang="de", device="cpu")
    assert read_lines(resumed / "before_predictions_test_en-de.txt") == translator(
        read_lines(corpus / "test.en"), max_length=12
    )


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("t5", REVERSE_OPTIONS, "no prefix for en to de"),
        ("marian", REVERSE_OPTIONS, "no language tags"),
        ("nllb", "target_lang=xx", "'xx'"),
    ],
)
def test_unsupported_direction_is_rejected(family, options, message, corpus, tmp_path, capsys):
    save_family(family, tmp_path / "base")
    files = [corpus / "train", f"odd={corpus / 'test.en'},{corpus / 'test.de'},{options}"]
    assert run_fine_tuning(corpus, tmp_path / "base", tmp_path / "run", train_file=files, test_file=None) == 2
    error = capsys.readouterr().err.splitlines()[-1]
    assert "Training odd" in error
    assert message in error
    assert not (tmp_path / "run").exists()


def test_study_varies_corpus_weight_and_scores_each_language_without_baseline(corpus, tmp_path):
    save_family("m2m100", tmp_path / "base")
    chinese = f"zh={corpus / 'test.de'},{corpus / 'test.en'},target_lang=zh"
    settings = {"model_name_or_path": str(tmp_path / "base"), "source_lang": "de", "target_lang": "en", "max_steps": 1}
    settings |= {"test_file": [str(corpus / "test"), chinese], "cache_dir": str(corpus / "cache"), "metrics": ["bleu"]}
    settings |= {"val_max_target_length": 4, "use_cpu": True}
    variants = {f"at {weight}": {"train_file": f"{corpus / 'train'},weight={weight}"} for weight in (1, 2)}
    study = {
        "settings": settings,
        "variants": variants,
        "seeds": 1,
        "control": False,
        "output_dir": str(tmp_path / "s"),
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    with patch_run_processes() as started_recipes:
        assert main(["experiment", str(tmp_path / "study.yaml")]) == 0
    assert len(started_recipes) == 2
    assert not list((tmp_path / "s").rglob("before*"))
    test_sets = read_json(tmp_path / "s" / "report.json")["test_sets"]
    assert ["tok:zh" in test_set["metrics"]["bleu"]["signature"] for test_set in test_sets] == [False, True]
