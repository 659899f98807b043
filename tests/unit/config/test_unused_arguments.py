"""A flag that has no effect causes one warning, and a message names the flag that caused it."""

import shlex
from pathlib import Path

import pytest

from hf_mlo.cli import main
from hf_mlo.config.flags import parse_flags
from hf_mlo.config.recipes import list_bundled_recipes, read_recipe
from hf_mlo.config.settings import resolve_settings
from hf_mlo.config.unused_arguments import warn_about_unused_arguments
from hf_mlo.experiments.study import read_study
from hf_mlo.utils.package_data import get_bundled_directory
from tests.helpers.models import make_tiny_model
from tests.helpers.runs import make_run_flags, run_train, write_corpus
from tests.helpers.studies import CROSS_ENTROPY, write_study
from tests.helpers.tokenizer_pairs import make_tokenizers

CONTROL_FLAGS = "--word_loss_weight 0 --sentence_loss_weight 0 --concept_loss_weight 0 --scheduled_sampling none"
RECIPE = "architecture: rnnsearch\nsource_lang: de\ntarget_lang: en\ntrain_file: pairs.tmx\nvalidation_holdout: 1\n"
TMX = (
    '<tmx version="1.4"><body><tu><tuv xml:lang="de"><seg>Hund</seg></tuv><tuv xml:lang="en"><seg>dog</seg></tuv>'
    "</tu></body></tmx>"
)
CORPUS_COMMAND = "corpus --source_lang de --target_lang en"
SCORING_FLAGS = "--references pairs.en --target_lang en"


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = {"pairs.tmx": TMX, "pairs.csv": "de;en\nHund;dog\n", "pairs.de": "Hund\n", "pairs.en": "dog\n"}
    for name, text in (texts | {"run.yaml": RECIPE}).items():
        Path(name).write_text(text)


@pytest.fixture
def get_warnings(caplog):
    return lambda: [record.getMessage() for record in caplog.records if record.name == "hf_mlo.utils.unused_flags"]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory, tokenizers = tmp_path_factory.mktemp("model"), make_tokenizers(tmp_path_factory.mktemp("cache"))
    model = make_tiny_model("rnnsearch", vocab_size=tokenizers.target_vocab_size)
    model.generation_config.max_length = 4
    model.save_pretrained(directory)
    tokenizers.source.save_pretrained(directory)  # Without our settings, like a model from the Hub.
    return directory


def check_flags(recipe, arguments=""):
    flags = parse_flags(arguments.split())
    warn_about_unused_arguments(resolve_settings(read_recipe(recipe), flags), flags, recipe)


@pytest.mark.parametrize(
    ("flag", "other_flags", "reason", "enabling_flags"),
    [
        ("--sampling_decay 12", "", "--scheduled_sampling is none", "--scheduled_sampling word"),
        ("--teacher_forcing_probability 0", "", "--scheduled_sampling is none", "--scheduled_sampling word"),
        ("--sampling_period_steps 5", "--scheduled_sampling word --teacher_forcing_probability 1", "replaces", None),
        ("--oracle_num_beams 2", "--scheduled_sampling word", "is word", "--scheduled_sampling sentence"),
        ("--risk_num_beams 5", "", "--sentence_objective is expected", "--sentence_objective risk"),
        ("--sentence_objective risk", CONTROL_FLAGS, "--sentence_loss_weight is 0", "--sentence_loss_weight 1"),
        ("--gumbel_noise", CONTROL_FLAGS, "--word_loss_weight is 0 and", "--word_loss_weight 1"),
        ("--num_train_epochs 2", "--max_steps 5", "--max_steps", "--max_steps -1"),
        ("--learning_rate 1", "--mlo_learning_rate 2", "--mle_pretrain_epochs", "--mle_pretrain_epochs 1"),
        ("--learning_rate 1", "--model_name_or_path m --do_eval", "does not train", "--do_train"),
        ("--per_device_train_batch_size 4", "--max_tokens_per_batch 99", "--max_tokens_per_batch", None),
        ("--warmup_ratio 0.1", "--lr_scheduler_type constant", "is constant", "--lr_scheduler_type linear"),
        ("--adam_beta2 0.9", "--optim sgd", "--optim is sgd", "--optim adamw_torch"),
        ("--eval_steps 500", "--eval_strategy epoch", "--eval_strategy is epoch", "--eval_strategy steps"),
        ("--save_steps 500", "--save_strategy epoch", "--save_strategy is epoch", "--save_strategy steps"),
        ("--logging_steps 5", "--logging_strategy epoch", "--logging_strategy is epoch", "--eval_strategy steps"),
        ("--metric_for_best_model chrf", "--eval_strategy no", "no validation", "--eval_strategy epoch"),
        ("--vocab_size 900", "--model_name_or_path m", "tokenizer is loaded", None),
        ("--word_vectors corpus", "--model_name_or_path m", "its own embeddings", None),
        ("--add_missing_characters", "", "is trained", "--model_name_or_path m"),
        ("--trim_vocabulary", "", "is trained", "--model_name_or_path m"),
        ("--add_missing_languages", "--model_name_or_path m --do_eval", "does not train", "--do_train"),
        ("--related_language de", "--model_name_or_path m", "no tag is added", "--add_missing_languages"),
        ("--model_revision v1", "", "the Hub", "--model_name_or_path owner/m"),
        ("--max_predict_samples 3", "", "does not test", "--test_holdout 1"),
        ("--score_moses_tokenize", "", "multi_bleu", "--metrics multi_bleu"),
        ("--holdout_seed 3", "--validation_file pairs", "_holdout", "--test_holdout 1"),
        ("--dataset_config_name de-en", "", "--dataset_name", "--dataset_name d"),
        ("--hub_private_repo true", "", "--push_to_hub", "--push_to_hub"),
        ("--delimiter tab", "", "table", "--test_file pairs.csv"),
        ("--fp16_opt_level O1", "", "Transformers 5", None),
        ("--evaluation_strategy steps", "--eval_strategy epoch", "--eval_strategy is given too", None),
    ],
)
def test_train_warns_once_about_unused_flag_and_never_about_used_flag(
    flag, other_flags, reason, enabling_flags, get_warnings
):
    check_flags("run.yaml", f"{flag} {other_flags}")
    (warning,) = get_warnings()
    assert warning.startswith(f"{flag.split()[0]} has no effect: ")
    assert reason in warning
    check_flags("run.yaml", f"{flag} {other_flags} {enabling_flags}" if enabling_flags else other_flags)
    assert get_warnings() == [warning]


@pytest.mark.parametrize("control", ["", CONTROL_FLAGS], ids=["unchanged", "control"])
def test_bundled_recipes_cause_no_warning(control, get_warnings):
    for name in list_bundled_recipes():
        corpus = "" if "train_file" in read_recipe(name) else "--source_lang de --target_lang en --train_file pairs"
        model_flag = "--model_name_or_path base" if name == "finetune" else ""
        check_flags(name, f"{corpus} {control} {model_flag}")
    assert get_warnings() == []


def test_user_recipe_causes_warning_unless_flags_disable_the_feature(get_warnings):
    Path("user.yaml").write_text("extends: quickstart\nsampling_decay: 3\ngumbel_temperature: 0.5")
    check_flags("user.yaml", CONTROL_FLAGS)
    assert get_warnings() == []
    Path("user.yaml").write_text("extends: quickstart\nscheduled_sampling: none\nsampling_decay: 3")
    check_flags("user.yaml", "--sampling_period_steps 2")
    assert get_warnings() == ["--sampling_decay, --sampling_period_steps have no effect: --scheduled_sampling is none."]


def test_study_warns_about_unused_variant_flag_and_shared_flag(tmp_path, get_warnings):
    variants = {"a": {"scheduled_sampling": "word"}, "b": {"risk_num_beams": 3}, "c": CROSS_ENTROPY}
    read_study(write_study(tmp_path, variants, {"sampling_decay": 3, "oracle_num_beams": 2}))
    shared_warning, variant_warning = get_warnings()
    assert shared_warning.startswith("--oracle_num_beams has no effect")
    assert variant_warning == "In variant 'b', --risk_num_beams has no effect: --sentence_objective is expected."


@pytest.mark.parametrize(
    "path", sorted(get_bundled_directory("training_args").glob("studies/*")), ids=lambda path: path.stem
)
def test_bundled_study_causes_no_warning(path, get_warnings):
    read_study(path)
    assert get_warnings() == []


@pytest.mark.parametrize(
    "command",
    [
        "t5_multi30k_en_de --do_eval false",
        "t5_jupyterlab_fr --do_train false --add_missing_characters false",
        f"t5_jupyterlab_fr --do_train false {CONTROL_FLAGS}",
        "quickstart --save_total_limit 5",
        "quickstart --push_to_hub --hub_model_id OWNER/quickstart --hub_private_repo true",
        "finetune_opus_mt --train_file pairs.tmx --source_lang de --target_lang en --do_train false",
    ],
)
def test_documented_commands_cause_no_warning(command, get_warnings):
    check_flags(*command.split(maxsplit=1))
    assert get_warnings() == []


@pytest.mark.parametrize(
    ("command", "unused_flags"),
    [
        (f"{CORPUS_COMMAND} pairs.tmx --delimiter tab", "--delimiter"),
        (f"{CORPUS_COMMAND} pairs.tmx --quoting none", "--quoting"),
        (f"{CORPUS_COMMAND} pairs --table_header false", "--table_header"),
        (f"{CORPUS_COMMAND} pairs --source_column 1 --target_column 2", "--source_column, --target_column"),
        (f"{CORPUS_COMMAND} synthetic:test --encoding cp1252", "--encoding"),
        (f"{CORPUS_COMMAND} pairs --drop_overlap false", "--drop_overlap"),
        (f"{CORPUS_COMMAND} pairs --drop_overlap false --test_file pairs.tmx", "--test_file"),
        (
            f"{CORPUS_COMMAND} pairs.csv --delimiter ; --quoting none --table_header "
            "--source_column 1 --target_column 2",
            None,
        ),
        (f"{CORPUS_COMMAND} pairs --encoding cp1252", None),
        (f"{CORPUS_COMMAND} pairs --keep_placeholders false", "--keep_placeholders"),
        (f"{CORPUS_COMMAND} pairs.tmx --keep_placeholders false", None),
        (f"score --hypotheses pairs.en {SCORING_FLAGS} --source_lang de", "--source_lang"),
        (
            f"compare --baseline pairs.de --systems pairs.en {SCORING_FLAGS} --samples 100 --source_lang de",
            "--source_lang",
        ),
        ("translate MODEL --input pairs.de --length_penalty 2", "--length_penalty"),
        ("translate MODEL --input pairs.de --length_penalty 2 --n_best 2", None),
        ("translate MODEL --input pairs.de --revision v1", "--revision"),
        ("translate MODEL --input pairs.de --target_lang fr", "--target_lang"),
        (f"score --hypotheses pairs.en {SCORING_FLAGS} --metrics ter --lowercase", "--lowercase"),
        (f"score --hypotheses pairs.en {SCORING_FLAGS} --lowercase", None),
        (
            f"compare --baseline pairs.de --systems pairs.en {SCORING_FLAGS} --samples 100 "
            "--source pairs.de --sentences 0",
            "--source",
        ),
        ("plot MODEL --attention Hund --x step", "--x"),
        ("plot MODEL --attention Hund --output map.svg --format png", "--format"),
    ],
)
def test_other_commands_warn_about_unused_flags(command, unused_flags, model_directory, get_warnings):
    assert main([str(model_directory) if argument == "MODEL" else argument for argument in shlex.split(command)]) == 0
    assert [warning.partition(" ha")[0] for warning in get_warnings()] == ([unused_flags] if unused_flags else [])


def test_run_names_unused_flags_and_the_flag_that_truncated_sentences(tmp_path, get_warnings, capsys):
    overrides = {"max_steps": 1, "learning_rate": 0, "val_max_target_length": 3, "length_penalty": 2}
    assert run_train(*make_run_flags(write_corpus(tmp_path / "data"), tmp_path / "run", **overrides)) == 0
    assert [warning.split()[0] for warning in get_warnings()] == ["--num_train_epochs", "--length_penalty"]
    stderr = capsys.readouterr().err
    assert "truncated to 3 tokens (`val_max_target_length`)" in stderr
    assert "raise --val_max_target_length" in stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("quickstart --do_predict", "With --do_predict, this run does not train"),
        ("quickstart --do_train false", "With --do_train false, this run does not train"),
        (
            "--model_name_or_path m --source_lang de --target_lang en --do_train --early_stopping_patience 2",
            "--do_train with a saved model",
        ),
        ("quickstart --max_target_length 1", "`max_target_length` must be at least 2"),
        ("quickstart --per_gpu_eval_batch_size 0", "`per_gpu_eval_batch_size` must be at least 1"),
        ("quickstart --evaluation_strategy often", "`evaluation_strategy` in the flags must be one of"),
    ],
)
def test_error_names_the_flag_that_caused_it(command, message, capsys):
    assert run_train(*command.split()) == 2
    assert message in capsys.readouterr().err


def test_early_stopping_in_recipe_does_not_prevent_scoring():
    assert resolve_settings(read_recipe("finetune_opus_mt"), {"do_train": False}).training.do_eval
