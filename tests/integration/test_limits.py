"""A value over its limit is rejected, with its name, before memory is allocated or a file is written."""

import json
import math
import re
import sys
from types import SimpleNamespace

import pytest

from hf_mlo.config.architectures import ARCHITECTURES
from hf_mlo.config.recipes import list_bundled_recipes, read_recipe
from hf_mlo.errors import UsageError
from hf_mlo.utils.limits import LIMITS, check_flag_limits
from tests.helpers.models import make_tiny_model
from tests.helpers.runs import REPOSITORY_ROOT, make_run_flags, run_python, write_corpus
from tests.helpers.tokenizer_pairs import make_tokenizers

BILLION = 10**9
DEEPLY_NESTED = "[" * 2000 + "]" * 2000
ALIASES = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
FILES = {
    "deep.yaml": f"metrics: {DEEPLY_NESTED}",
    "deep.json": f'{{"metrics": {DEEPLY_NESTED}}}',
    "deeper_than_allowed.json": f'{{"metrics": {"[" * 60}{"]" * 60}}}',
    "circle.yaml": "metrics: &a [*a]",
    "aliases.yaml": "a0: &a0 [x]\n" + ALIASES,
    "merges.yaml": "a0: &a0 {x: 1}\n" + ALIASES.replace("[", "{<<: [").replace("]", "]}"),
    "large.yaml": "#" * 1_000_001,
    **{f"chain{n}.yaml": f"extends: chain{n + 1}" for n in range(101)},
    **{f"twice{n}.yaml": f"extends: [twice{n + 1}, twice{n + 1}]" if n < 40 else "seed: 1" for n in range(41)},
    "seeds.yaml": f"seeds: {BILLION}\nvariants: {{a: {{}}}}",
    "variants.yaml": json.dumps({"variants": {f"v{n}": {} for n in range(1001)}}),
    "lines": "a\n" * 1000,
    "large.po": "#\n" * (2**24 + 1),
    **dict.fromkeys(("words.de", "bytes.de"), "eins\nzwei\ndrei\n"),
    "words.en": "one\ntwo\n" + "word " * 20_000,
    "bytes.en": "one\ntwo\n" + "a" * (2**20 + 1),
}
TRAIN_FLAGS = """
    num_beams generation_num_beams oracle_num_beams risk_num_beams generation_max_length val_max_target_length
    length_penalty per_device_train_batch_size per_device_eval_batch_size max_tokens_per_batch vocab_size
    gradient_accumulation_steps dataloader_prefetch_factor source_vocab_size preprocessing_num_workers
    dataloader_num_workers per_gpu_train_batch_size
"""
COMPARE = "compare --baseline @lines --systems @lines --references @lines --target_lang en --samples"
SCORE = "score --hypotheses @words.de --target_lang en --references"
TRANSLATOR = "hf_mlo.Translator.from_pretrained('@model')"
# Each case (train flags, a command or a Python statement) and its expected error. @ stands for the test directory.
CASES = [
    *(({flag: BILLION}, f"`{flag}` must be at most") for flag in TRAIN_FLAGS.split()),
    *(({flag: 2**32}, f"`{flag}` must be at most 4,294,967,295") for flag in ("seed", "data_seed")),
    *(({flag: "1e308"}, f"`{flag}` must be at most") for flag in ("num_train_epochs", "max_steps", "save_steps")),
    ({"max_target_length": BILLION, "val_max_target_length": None}, "`max_target_length` must be at most 32,768"),
    ({"max_source_length": BILLION, "pad_to_max_length": True}, "`max_source_length` must be at most 32,768"),
    *(
        ({"architecture": name, "config_overrides": f"{width}=100000"}, "weights of a new model must be at most")
        for name, width in (dict.fromkeys(ARCHITECTURES, "hidden_size") | {"transformer": "d_model"}).items()
    ),
    ({"config_overrides": "hidden_size=10000"}, "GB, and this machine has"),
    ({"config_overrides": f"encoder_layers={BILLION}"}, "`encoder_layers` in `config_overrides` must be at most 1,000"),
    ({"config_overrides": f"hidden_size={10**30}"}, "`hidden_size` in `config_overrides` must be at most"),
    ({"architecture": "dtmt", "config_overrides": f"transition_depth={BILLION}"}, "`transition_depth` in"),
    ({"architecture": "transformer", "config_overrides": "max_position_embeddings=5000000"}, "at most 32,768"),
    ({"architecture": "transformer", "config_overrides": "encoder_attention_heads=0"}, "at least 1"),
    ({"config_overrides": f"dropout={DEEPLY_NESTED}"}, "limit of 50 levels"),
    ({"lr_scheduler_kwargs": f'{{"a": {DEEPLY_NESTED}}}'}, "limit of 50 levels"),
    *((f"train @{name}", "limit of 50 levels") for name in FILES if name.startswith(("deep", "circle"))),
    *((f"train @{name}.yaml", "is over the limit of 1,000,000 characters") for name in ("aliases", "large")),
    ("train @merges.yaml", "the limit of"),
    *((f"train @{name}0.yaml", "by `extends` must be at most 100") for name in ("chain", "twice")),
    ("experiment @deep.yaml", "limit of 50 levels"),
    ("experiment @seeds.yaml", "`seeds` must be at most 1,000"),
    ("experiment @variants.yaml", "`variants` must be at most 1,000"),
    (f"experiment quickstart --output_dir @out --seeds {2**32}", "`seeds` must be at most 4,294,967,295"),
    *((f"experiment quickstart --{flag} 0", f"--{flag} must be at least 1") for flag in ("jobs", "threads")),
    *((f"experiment quickstart --{flag} {BILLION}", f"--{flag} must be at most") for flag in ("jobs", "threads")),
    *(
        (f"translate @model --input @lines --output @out --{flag} {BILLION}", f"--{flag} must be at most")
        for flag in ("num_beams", "n_best", "max_length", "batch_size", "length_penalty")
    ),
    ("translate @model --input @large.po --output @out", "limit of 32 MiB"),
    (f"{COMPARE} {BILLION}", "--samples must be at most 1,000,000"),
    (f"{COMPARE} 99", "--samples must be at least 100"),
    (f"{SCORE} @words.en --metrics ter", "TER's limit is 1,000"),
    ({"test_file": "@words", "metrics": "ter"}, "TER's limit is 1,000"),
    (f"{SCORE} @bytes.en", "limit of 1,048,576 bytes"),
    ({"train_file": "@bytes"}, "limit of 1,048,576 bytes"),
    ("corpus @value.json --source_lang de --target_lang en", "longer than 67,108,864 characters"),
    (f"plot @model --output @out --attention {'Hund,' * 200}", "attention map is limited to 200"),
    *(
        (f"{TRANSLATOR}(['Hund'], {name}={BILLION})", f"`{name}` must be at most")
        for name in ("num_beams", "n_best", "max_length", "max_new_tokens", "batch_size")
    ),
    *(
        (f"hf_mlo.MLOTrainingArguments('@out', {name}={2**32})", f"`{name}` must be at most")
        for name in ("seed", "generation_num_beams", "generation_max_length", "risk_num_beams")
    ),
]
OUT_OF_MEMORY_RUN = {"config_overrides": "hidden_size=3500,encoder_layers=1", "output_dir": "@out_of_memory"}
LARGEST_SEARCH = "translate @model --input @corpus/test.de --num_beams 1000 --n_best 1000 --batch_size 100000"


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    return make_tokenizers(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, tokenizers):
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a limit on the address space")
    directory = tmp_path_factory.mktemp("limits")
    corpus = write_corpus(directory / "corpus")
    for name, text in FILES.items():
        (directory / name).write_text(text)
    (directory / "value.json").write_text('{"de": "' + "a" * (2**26 + 2**20) + '", "en": "b"}')
    model = make_tiny_model("rnnsearch", vocab_size=tokenizers.target_vocab_size)
    model.generation_config.max_length = 4
    model.save_pretrained(directory / "model")
    tokenizers.save_pretrained(directory / "model")

    def expand_case(case):
        if str(case).startswith("hf_mlo."):
            return case.replace("@", f"{directory}/")
        arguments = (
            ["train", *make_run_flags(corpus, **{"output_dir": "@out"} | case)]
            if isinstance(case, dict)
            else case.split()
        )
        return [word.replace("@", f"{directory}/") for word in arguments]

    cases = {str(case): expand_case(case) for case in (*(case for case, _ in CASES), LARGEST_SEARCH, OUT_OF_MEMORY_RUN)}
    (directory / "cases.json").write_text(json.dumps(cases))
    results = json.loads(
        run_python(REPOSITORY_ROOT / "tests/helpers/memory_limit_script.py", directory / "cases.json").stdout
    )
    assert not (directory / "out").exists()
    return results


@pytest.mark.parametrize(("case", "message"), CASES, ids=[str(case)[:80] for case, _ in CASES])
def test_value_over_limit_is_rejected_under_memory_limit(case, message, outcomes):
    status, stderr = outcomes[str(case)]
    assert message in stderr.splitlines()[-1]
    assert status == ("UsageError" if str(case).startswith("hf_mlo.") else 2)


def test_largest_search_runs_under_memory_limit(outcomes):
    assert outcomes[LARGEST_SEARCH][0] == 0


def test_out_of_memory_within_limits_prints_hint(outcomes):
    status, stderr = outcomes[str(OUT_OF_MEMORY_RUN)]
    assert status == 1
    assert "error: Out of memory. Use a smaller batch" in stderr


def test_limits_are_inclusive():
    for minimum, maximum, flags in LIMITS.values():
        for flag in flags.split():
            check_flag_limits({flag: minimum})
            check_flag_limits({flag: maximum})
            with pytest.raises(UsageError, match=flag):
                check_flag_limits({flag: maximum + 1})


def test_model_larger_than_memory_is_rejected(tokenizers, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2 * 10**9))
    with pytest.raises(UsageError, match=r"this machine has 2\.0"):
        ARCHITECTURES["rnnsearch"].create_config(tokenizers, {"hidden_size": 6000})


def test_bundled_recipe_models_are_within_limits(tokenizers):
    recipes = [recipe for recipe in map(read_recipe, list_bundled_recipes()) if "architecture" in recipe]
    models = {json.dumps([recipe["architecture"], recipe.get("config_overrides", {})]) for recipe in recipes}
    configs = [ARCHITECTURES[name].create_config(tokenizers, overrides) for name, overrides in map(json.loads, models)]
    assert len({config.model_type for config in configs}) == len(ARCHITECTURES)


def test_docs_table_matches_limits():
    rows = [
        line.split("|")[1:-1]
        for line in (REPOSITORY_ROOT / "docs/limits.md").read_text().splitlines()
        if line[:2] == "| "
    ]
    documented = {
        name.strip(): (
            *(float(bound.replace(",", "").strip() or -math.inf) for bound in bounds),
            re.findall("`(.+?)`", flag_cell),
        )
        for name, *bounds, flag_cell in rows[1:]
    }
    assert documented == {name: (minimum, maximum, flags.split()) for name, (minimum, maximum, flags) in LIMITS.items()}
