"""The bundled recipes: each resolves and trains, and those of the papers have the papers' settings."""

import shutil
from pathlib import Path

import pytest

from hf_mlo.config.recipes import find_recipe, list_bundled_recipes, read_recipe
from hf_mlo.config.settings import resolve_settings
from hf_mlo.data.synthetic import generate_synthetic_pairs
from tests.helpers.models import TINY_SIZES, make_tiny_model
from tests.helpers.pretrained_tokenizers import create_tokenizer, get_vocabulary_size
from tests.helpers.runs import format_flags, read_results, read_trainer_state, run_train, write_corpus

# Architecture, the word and sentence weights, the oracle, and whether its schedule is loss-sensitive.
MLO_ROWS = {
    "transformer": ("transformer", 0, 0, "none", None),
    "evolved_transformer": ("evolved_transformer", 0, 0, "none", None),
    "dtmt": ("dtmt", 0, 0, "none", None),
    "rnnsearch": ("rnnsearch", 0, 0, "none", None),
    "ss_nmt": ("rnnsearch", 0, 0, "word", False),
    "or_nmt": ("rnnsearch", 0, 0, "sentence", False),
    "word_term": ("rnnsearch", 0.8, 0, "none", None),
    "sentence_term": ("rnnsearch", 0, 150, "none", None),
    "mlo": ("rnnsearch", 0.8, 150, "none", None),
    "ss_nmt_mlo": ("rnnsearch", 0.8, 150, "word", True),
    "or_nmt_mlo": ("rnnsearch", 0.8, 150, "sentence", True),
}
MLO_RECIPES = [f"{corpus}/{row}" for corpus in ("iwslt16_de_en", "wmt_en_zh") for row in MLO_ROWS]
CONCEPT_RECIPES = ["europarl_en_fr/lstm", "europarl_en_fr/concept_equalization"]
PAPER_RECIPES = MLO_RECIPES + CONCEPT_RECIPES
SCRATCH_RECIPES = [name for name in list_bundled_recipes() if name.startswith("scratch_")]
QUICK_START_RECIPES = [f"quickstart_{name}" for name in ("lstm", "transformer", "dtmt", "evolved_transformer")]


def resolve_recipe(name):
    recipe = read_recipe(name)
    required_flags = {"source_lang": "de", "target_lang": "en", "train_file": "train", "validation_file": "dev"}
    required_flags |= {"model_name_or_path": "base"} if name == "finetune" else {}
    return resolve_settings(recipe, {} if "train_file" in recipe else required_flags)


def test_every_recipe_resolves_and_has_a_unique_output_directory():
    directories = [resolve_recipe(name).training.output_dir for name in list_bundled_recipes()]
    assert set(list_bundled_recipes()) >= {
        *PAPER_RECIPES,
        *QUICK_START_RECIPES,
        "scratch_fast",
        "finetune_opus_mt",
        "finetune_nllb",
    }
    assert len(set(directories)) == len(directories)


@pytest.mark.parametrize("name", PAPER_RECIPES)
def test_paper_recipe_names_its_data_and_is_documented(name):
    assert "# Data: " in find_recipe(name).read_text()
    assert all(part in (Path(__file__).parents[3] / "docs/papers.md").read_text() for part in name.split("/"))


@pytest.mark.parametrize("name", MLO_RECIPES)
def test_mlo_recipe_matches_its_row_in_the_paper(name):
    settings, (corpus, row) = resolve_recipe(name), name.split("/")
    args, flags = settings.training, settings.tokenizer
    is_loss_sensitive = None if args.scheduled_sampling == "none" else args.loss_sensitive_sampling
    actual = settings.model.architecture, args.word_loss_weight, args.sentence_loss_weight, args.scheduled_sampling
    assert (*actual, is_loss_sensitive) == MLO_ROWS[row]
    assert (args.sentence_objective, args.gumbel_noise, args.gumbel_temperature) == ("paper", True, 0.5)
    assert (args.sampling_decay, args.concept_loss_weight, settings.pipeline.num_beams) == (12, 0, 3)
    assert (flags.casing, flags.max_train_length, flags.segment_chinese) == ("truecase", 50, corpus == "wmt_en_zh")
    assert {"iwslt16_de_en": "tst2013", "wmt_en_zh": "newsdev2017"}[corpus] in settings.data.validation_file
    assert not any("2013" in test for test in settings.data.test_file)


def test_concept_recipes_differ_only_in_the_concept_term():
    baseline, concept_recipe = (read_recipe(name) | {"output_dir": None} for name in CONCEPT_RECIPES)
    assert concept_recipe == baseline | {"concept_loss_weight": 1}
    args = resolve_recipe(CONCEPT_RECIPES[0]).training
    assert (args.concept_loss_weight, args.word_loss_weight, args.sentence_loss_weight) == (0, 0, 0)


def train_recipe(name, directory, **flags):
    """Train, and return the results and the log entries of the training steps."""
    assert run_train(name, *format_flags(output_dir=directory, **flags)) == 0
    history = read_trainer_state(directory)["log_history"]
    return read_results(directory), [entry for entry in history if "loss" in entry]


def _ensure_list(value):
    return value if isinstance(value, list) else [value]


def train_both_stages(name, directory, **flags):
    """Pretrain for one step if the recipe has that stage, then check that its terms and its sampling are active."""
    args = resolve_recipe(name).training
    overrides = {"logging_steps": 1, "mle_pretrain_epochs": 1e-9 if args.mle_pretrain_epochs else 0}
    if not args.early_stopping_patience:
        overrides |= {"save_strategy": "no", "eval_strategy": "no"}
    results, logs = train_recipe(name, directory, **overrides, **flags)
    if args.mle_pretrain_epochs:
        assert not {"word_loss", "sentence_loss"} & logs[0].keys()
    for term in ("word_loss", "sentence_loss", "concept_loss"):
        assert (term in logs[-1]) == (getattr(args, f"{term}_weight") > 0)
    assert (logs[-1].get("teacher_forcing_probability", 1) < 1) == (args.scheduled_sampling != "none")
    assert 0 < results["eval_loss"] < 30
    return results


def _format_document(root_tag, lines):
    segments = "".join(f'<seg id="{number}">{line}</seg>\n' for number, line in enumerate(lines, 1))
    return f'<{root_tag}>\n<doc docid="1">\n{segments}</doc>\n</{root_tag}>'


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    """A few synthetic sentences, in the files and formats that the recipes name."""
    root = tmp_path_factory.mktemp("downloads")
    german, english = zip(*generate_synthetic_pairs("train")[2:42], strict=True)
    chinese = [
        "".join(["狗", "看见", "猫", "朋友", "在", "花园"][len(word) % 6] for word in line.split()) for line in english
    ]
    files = {"wmt-en-zh/casia2015_en.txt": english[2:], "wmt-en-zh/casia2015_ch.txt": chinese[2:]}
    for language, lines, root_tag in (("de", german, "srcset"), ("en", english, "refset")):
        files[f"train.{language}"] = lines
        files[f"iwslt16/de-en/train.tags.de-en.{language}"] = ["<url>talk</url>", *lines[2:]]
        for year in range(2010, 2015):
            document = f"<mteval>\n{_format_document(root_tag, lines[:2])}\n</mteval>"
            files[f"iwslt16/de-en/IWSLT16.TED.tst{year}.de-en.{language}.xml"] = [document]
    for side, lines, root_tag in (("src.en", english, "srcset"), ("ref.zh", chinese, "refset")):
        for name in ("newsdev2017", "newstest2017", "newstest2018", "newstest2019"):
            files[f"wmt-en-zh/{name}-enzh-{side}.sgm"] = [_format_document(root_tag, lines[:2])]
    for language, lines in (("en", english), ("fr", german)):
        files[f"wmt14/training/europarl-v7.fr-en.{language}"] = lines[2:]
        files[f"wmt14/training/news-commentary-v9.fr-en.{language}"] = lines[:2]
    for name, lines in files.items():
        (root / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "data" / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return root


@pytest.mark.parametrize("name", PAPER_RECIPES)
def test_paper_recipe_trains_at_tiny_size(name, data_root, tmp_path, monkeypatch):
    monkeypatch.chdir(data_root)
    recipe = read_recipe(name)
    sizes = ",".join(f"{field}={value}" for field, value in TINY_SIZES[recipe["architecture"]].items())
    flags = {"config_overrides": sizes, "max_steps": 2, "generation_max_length": 3, "cache_dir": data_root / "cache"}
    if "validation_holdout" in recipe:
        flags["validation_holdout"] = 2
    # The test sets are the same for each row of a corpus.
    runs_tests = name.endswith(("/mlo", "/lstm"))
    results = train_both_stages(name, tmp_path, **flags, do_train=True, do_eval=True, do_predict=runs_tests)
    sample_count_keys = [key for key in results if key.startswith("predict") and key.endswith("_samples")]
    assert len(sample_count_keys) == (len(_ensure_list(recipe["test_file"])) if runs_tests else 0)


@pytest.mark.parametrize("name", SCRATCH_RECIPES)
def test_scratch_recipe_trains_through_both_stages(name, tmp_path):
    corpus = write_corpus(tmp_path / "corpus")
    flags = {f"{split}_file": corpus / split for split in ("train", "validation", "test")}
    flags |= {"source_lang": "de", "target_lang": "en", "cache_dir": tmp_path / "cache"}
    flags |= {"max_steps": 3, "generation_max_length": 6, "logging_strategy": "steps"}
    assert read_recipe(name)["mle_pretrain_epochs"] > 0
    assert "predict_bleu" in train_both_stages(name, tmp_path / "run", **flags)


@pytest.mark.parametrize(
    ("name", "model_type", "tokenizer_family"),
    [
        *((name, "marian", "marian") for name in ("finetune", "finetune_opus_mt")),
        *((name, "m2m_100", "nllb") for name in ("finetune", "finetune_nllb")),
    ],
)
def test_fine_tuning_recipe_trains_tiny_model_of_its_family(
    name, model_type, tokenizer_family, data_root, tmp_path, monkeypatch
):
    monkeypatch.chdir(data_root)
    tokenizer = create_tokenizer(tokenizer_family, tmp_path / "base")
    ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    make_tiny_model(model_type, vocab_size=get_vocabulary_size(tokenizer), **ids).save_pretrained(tmp_path / "base")
    flags = {"max_steps": 2, "generation_max_length": 4, "validation_holdout": 2, "cache_dir": data_root / "cache"}
    if name == "finetune":
        flags |= {"source_lang": "de", "target_lang": "en", "train_file": "data/train"}
    train_both_stages(name, tmp_path / "run", model_name_or_path=tmp_path / "base", **flags)


@pytest.mark.slow
@pytest.mark.parametrize("name", PAPER_RECIPES)
def test_paper_recipe_trains_at_full_size(name, real_data, tmp_path, tmp_path_factory):
    iwslt = "iwslt16-de-en/IWSLT16.TED.tst%d.de-en.{lang}.xml"
    corpora = {
        "iwslt16_de_en": ("ted-de-en/train", iwslt % 2013, iwslt % 2010),
        "wmt_en_zh": ("news-en-zh/train.nc", "news-en-zh/dev", "wmt-en-zh-test/newstest2017"),
        "europarl_en_fr": ("europarl-en-fr/train", "europarl-en-fr/dev", "news-en-fr/news-commentary-v8"),
    }[name.split("/")[0]]
    flags = {
        f"{split}_file": real_data / path for split, path in zip(("train", "validation", "test"), corpora, strict=True)
    }
    overrides = {
        "max_train_samples": 30_000,
        "max_eval_samples": 4,
        "max_predict_samples": 4,
        "generation_max_length": 12,
    }
    cache = tmp_path_factory.getbasetemp() / "cache"
    assert "predict_bleu" in train_both_stages(name, tmp_path, **flags, **overrides, max_steps=3, cache_dir=cache)
    shutil.rmtree(tmp_path)  # Each model takes hundreds of megabytes.


@pytest.mark.slow
@pytest.mark.parametrize("oracle", ["word", "sentence"])
@pytest.mark.parametrize("name", QUICK_START_RECIPES)
def test_quick_start_learns_to_translate(name, oracle, tmp_path):
    results, logs = train_recipe(name, tmp_path, scheduled_sampling=oracle)
    assert {"concept_loss", "word_loss", "sentence_loss", "teacher_forcing_probability"} <= logs[-1].keys()
    assert results["predict_bleu"] >= 60
