"""A fine-tuning run reports the scores of the starting model next to those of the trained model."""

import json
import shlex
import shutil

import pytest

from hf_mlo import Translator
from hf_mlo.cli import main
from hf_mlo.pipeline.evaluation import baseline_predictions
from tests.helpers.fine_tuning import FAMILIES, run_fine_tuning, save_family
from tests.helpers.model_families import save_family_model
from tests.helpers.runs import load_saved_weights, read_json, read_lines, read_results, write_corpus
from tests.helpers.training import assert_identical

FAST_OVERRIDES = {"scheduled_sampling": "none", "teacher_forcing_probability": None, "metrics": "bleu"}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="module")
def base_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("base")
    save_family("t5", directory)
    return directory


@pytest.fixture
def translated_sets(monkeypatch):
    """The names of the test sets that the starting model has translated."""
    names, translate = [], baseline_predictions._BaselineTranslator.translate

    def record_and_translate(self, test_set):
        names.append(test_set.title)
        return translate(self, test_set)

    monkeypatch.setattr(baseline_predictions._BaselineTranslator, "translate", record_and_translate)
    return names


def read_score_deltas(directory):
    return read_json(directory / "before_and_after.json")["scores"]


@pytest.mark.parametrize("family", ["t5", "marian", "mbart", "m2m100", "nllb"])
def test_baseline_predictions_equal_those_of_scoring_the_starting_model(family, corpus, tmp_path):
    save_family(family, tmp_path / "base")
    language_options = dict(zip(("source_lang", "target_lang"), FAMILIES[family][1:3], strict=True))
    language_options |= {"num_beams": 2, "source_prefix": "translate German to English: " if family == "t5" else None}
    # The baseline must use neither of these overrides.
    overrides = {"casing": "lower", "config_overrides": "layer_norm_epsilon=9.0" if family == "t5" else None}
    assert (
        run_fine_tuning(corpus, tmp_path / "base", tmp_path / "run", **FAST_OVERRIDES, **language_options, **overrides)
        == 0
    )
    assert (
        run_fine_tuning(
            corpus, tmp_path / "base", tmp_path / "scored", **FAST_OVERRIDES, **language_options, do_train=False
        )
        == 0
    )
    translations = read_lines(tmp_path / "run" / "before_predictions.txt")
    assert translations == read_lines(tmp_path / "scored" / "generated_predictions.txt")
    assert translations != read_lines(tmp_path / "run" / "generated_predictions.txt")
    assert not list((tmp_path / "scored").glob("before*"))


def test_starting_model_receives_masked_sources(corpus, base_directory, tmp_path):
    (tmp_path / "test.tsv").write_text("de\ten\nEin %(name)s Hund\tA dog\nEin X1 Hund\tA dog\nEin Hund\tA dog\n")
    source_ids, generate = [], baseline_predictions.generate_in_batches
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            baseline_predictions,
            "generate_in_batches",
            lambda model, ids, *args, **kwargs: source_ids.extend(ids) or generate(model, ids, *args, **kwargs),
        )
        assert (
            run_fine_tuning(corpus, base_directory, tmp_path / "run", **FAST_OVERRIDES, test_file=tmp_path / "test.tsv")
            == 0
        )
    masked, literal_mask, without_placeholder = source_ids
    assert masked == literal_mask != without_placeholder


def test_terminal_card_and_suggested_comparison_agree(corpus, base_directory, tmp_path, capsys):
    overrides = {"test_file": f"_my_={corpus / 'test'}", "test_holdout": 9, "validation_holdout": 3, "max_steps": 12}
    assert run_fine_tuning(corpus, base_directory, tmp_path, **FAST_OVERRIDES | {"metrics": "chrf"}, **overrides) == 0
    stdout, card = capsys.readouterr().out, (tmp_path / "README.md").read_text()
    deltas = {(delta["title"], delta["metric"]): delta for delta in read_score_deltas(tmp_path)}
    assert set(deltas) == {(title, metric) for title in ("Test _my_", "Test holdout") for metric in ("bleu", "chrf")}
    delta = deltas["Test _my_", "chrf"]
    assert delta["after"] == pytest.approx(read_results(tmp_path)["predict__my__chrf"], abs=1e-4) != delta["before"]
    figures = [f"{delta['before']:.2f}", f"{delta['after']:.2f}", f"{delta['after'] - delta['before']:+.2f}"]
    figures += [f"{delta['p_value']:.4f}", delta["verdict"]]
    assert " ".join(["Test _my_ chrF", *figures]) in " ".join(stdout.split())
    assert " | ".join([r"| Test \_my\_ | chrf", *figures]) in card

    command = next(shlex.split(line) for line in stdout.splitlines() if "hf-mlo compare" in line)
    assert main([*command[1:], "--json", "--metrics", "chrf"]) == 0
    baseline_system, trained_system = json.loads(capsys.readouterr().out)["metrics"]["chrf"]["systems"]
    assert (baseline_system["score"], trained_system["score"]) == (delta["before"], delta["after"])
    assert max(trained_system["p_values"].values()) == delta["p_value"]

    pairs = set(zip(read_lines(corpus / "train.de"), read_lines(corpus / "train.en"), strict=True))
    for prefix, size in (("predict_holdout", 9), ("eval", 3)):
        saved_pairs = zip(
            *(read_lines(tmp_path / f"{prefix}.{side}.txt") for side in ("source", "reference")), strict=True
        )
        assert len(set(saved_pairs) & pairs) == size


def test_score_before_changes_no_weight_even_if_search_samples(corpus, base_directory, tmp_path, translated_sets):
    model = shutil.copytree(base_directory, tmp_path / "base")
    settings = read_json(model / "generation_config.json")
    (model / "generation_config.json").write_text(json.dumps(settings | {"do_sample": True}))
    for score_before in ("true", "false"):
        overrides = {"config_overrides": "dropout_rate=0.3", "metrics": "bleu", "score_before": score_before}
        assert run_fine_tuning(corpus, model, tmp_path / score_before, **overrides) == 0
    assert translated_sets == ["Test"]
    assert_identical(load_saved_weights(tmp_path / "true"), load_saved_weights(tmp_path / "false"))
    assert not list((tmp_path / "false").glob("before*"))
    assert "Before" not in (tmp_path / "false" / "README.md").read_text()


def test_resumed_run_translates_only_uncached_test_sets(corpus, base_directory, tmp_path, translated_sets):
    def run_and_list_translated_sets(**overrides):
        translated_sets.clear()
        settings = FAST_OVERRIDES | {"save_strategy": "steps", "save_steps": 2, "test_file": f"a={corpus / 'test'}"}
        assert run_fine_tuning(corpus, base_directory, tmp_path, **settings | {"drop_overlap": False} | overrides) == 0
        return translated_sets

    assert run_and_list_translated_sets() == ["Test a"]
    first_predictions = read_lines(tmp_path / "before_predictions_a.txt")
    assert run_and_list_translated_sets(max_steps=3) == []
    assert "Before and after" in (tmp_path / "README.md").read_text()
    assert run_and_list_translated_sets(max_steps=3, test_file=[f"a={corpus / 'test'}", f"b={corpus / 'test'}"]) == [
        "Test b"
    ]
    assert read_lines(tmp_path / "before_predictions_b.txt") == first_predictions
    (tmp_path / "before_predictions_a.txt").write_text("cut")
    assert run_and_list_translated_sets(max_steps=3) == ["Test a"]
    assert run_and_list_translated_sets(max_steps=3, num_beams=2) == ["Test a"]


def test_baseline_uses_starting_model_moved_by_overwrite_output_dir(corpus, base_directory, tmp_path):
    assert run_fine_tuning(corpus, base_directory, tmp_path / "run", **FAST_OVERRIDES, score_before=False) == 0
    first_predictions = read_lines(tmp_path / "run" / "generated_predictions.txt")
    overrides = {"overwrite_output_dir": True, "concept_loss_weight": 0}
    assert run_fine_tuning(corpus, tmp_path / "run", tmp_path / "run", **FAST_OVERRIDES, **overrides) == 0
    assert read_lines(tmp_path / "run" / "before_predictions.txt") == first_predictions


def test_model_without_tokenizer_trains_without_baseline(corpus, base_directory, tmp_path, caplog):
    model = shutil.copytree(base_directory, tmp_path / "base", ignore=shutil.ignore_patterns("tokenizer*"))
    assert run_fine_tuning(corpus, model, tmp_path / "run", **FAST_OVERRIDES, tokenizer_name=base_directory) == 0
    assert "no score from before training" in caplog.text
    assert not list((tmp_path / "run").glob("before*"))


def test_real_t5_small_is_scored_in_two_directions(t5_small, corpus, tmp_path):
    french = tmp_path / "french.tsv"
    french.write_text("en\tfr\nThe house is red.\tLa maison est rouge.\nI have a dog.\tJ'ai un chien.\n")
    corpora = [f"de={corpus / 'test'}", f"fr={french},target_lang=fr"]
    language_options = {"source_lang": "en", "target_lang": "de", "source_prefix": "translate English to German: "}
    overrides = {"train_file": corpora, "test_file": corpora, "max_predict_samples": 2, "val_max_target_length": 24}
    overrides |= {"max_steps": 1, "learning_rate": 1e-5, "per_device_train_batch_size": 2, "metrics": "chrf"}
    assert run_fine_tuning(corpus, t5_small, tmp_path / "run", **FAST_OVERRIDES | language_options | overrides) == 0
    assert all(
        min(delta["before"], delta["after"]) > 50
        for delta in read_score_deltas(tmp_path / "run")
        if delta["metric"] == "chrf"
    )
    translator = Translator.from_pretrained(t5_small, source_lang="en", target_lang="fr", device="cpu")
    assert read_lines(tmp_path / "run" / "before_predictions_fr.txt") == translator(
        ["The house is red.", "I have a dog."]
    )


@pytest.mark.parametrize("family", ["nllb", "m2m100", "marian"])
def test_baseline_skips_new_language_and_uses_untrimmed_model_for_known_language(family, corpus, tmp_path, caplog):
    base_directory, run_directory = tmp_path / "base", tmp_path / "run"
    save_family(family, base_directory, **{"target_codes": ("eng", "fra")} if family == "marian" else {})
    files = {
        f"{split}_file": [f"old={corpus / split}", f"new={corpus / split}.de,{corpus / split}.en,target_lang=gsw"]
        for split in ("train", "test")
    }
    assert (
        run_fine_tuning(
            corpus,
            base_directory,
            run_directory,
            **FAST_OVERRIDES,
            **files,
            add_missing_languages=True,
            trim_vocabulary=True,
        )
        == 0
    )
    assert {delta["title"] for delta in read_score_deltas(run_directory)} == {"Test old"}
    assert "Test new (de to gsw) gets no score from before training" in caplog.text
    sources = read_lines(corpus / "test.de")
    for file, model, target in (
        ("before_predictions_old", base_directory, "en"),
        ("generated_predictions_new", run_directory, "gsw"),
    ):
        translator = Translator.from_pretrained(model, source_lang="de", target_lang=target, device="cpu")
        assert read_lines(run_directory / f"{file}.txt") == translator(sources, max_length=12)


def test_baseline_skips_language_whose_prefix_tag_is_new(corpus, tmp_path, caplog):
    base_directory, language_flags = (
        save_family_model("madlad", tmp_path / "base"),
        {"target_lang": "gsw", "add_missing_languages": True},
    )
    assert run_fine_tuning(corpus, base_directory, tmp_path / "run", **FAST_OVERRIDES, **language_flags) == 0
    assert "as its language is new to the model" in caplog.text
    assert not list((tmp_path / "run").glob("before*"))


def test_language_used_only_in_test_set_gets_no_tag(corpus, tmp_path, capsys):
    base_directory, test_file = (
        save_family_model("nllb", tmp_path / "base"),
        f"{corpus}/test.de,{corpus}/test.en,target_lang=gsw",
    )
    assert (
        run_fine_tuning(
            corpus, base_directory, tmp_path / "run", **FAST_OVERRIDES, test_file=test_file, add_missing_languages=True
        )
        == 2
    )
    assert "'gsw', which is not a language code of this model" in capsys.readouterr().err
