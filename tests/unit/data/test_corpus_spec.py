"""The syntax for several corpora, and that no corpus leaks into another's sets."""

from pathlib import Path

import pytest

from hf_mlo.data.arguments import DataArguments
from hf_mlo.data.corpus_spec import CorpusSpec
from hf_mlo.data.splits import load_splits
from hf_mlo.errors import UsageError

REVERSE_OPTIONS = "source_lang=en,target_lang=de"


@pytest.fixture(autouse=True)
def corpus_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("year=1").mkdir()
    for prefix in ("a", "b", "year=1/a", "n=2"):
        for language, word in (("de", "Satz"), ("en", "sentence")):
            Path(f"{prefix}.{language}").write_text("".join(f"{word} {prefix} {n}\n" for n in range(20)))


def make_arguments(**flags):
    return DataArguments(source_lang="de", target_lang="en", **flags)


def load_all_splits(**flags):
    args = make_arguments(**flags)
    return load_splits(args, train=True, validation=args.has_validation, test=args.has_test, cache_dir="cache")


def collect_pairs(text_set):
    return {frozenset((row["source"], row["target"])) for row in text_set.texts}


@pytest.mark.parametrize(
    ("flag_value", "spec"),
    [
        ("a.de,a.en,weight=0.5", CorpusSpec("a.de,a.en", weight=0.5)),
        ("x=a,source_lang=de,target_lang=fr,holdout=false", CorpusSpec("a", "x", target_lang="fr", holdout=False)),
        ("a,source_prefix=to French, please: ", CorpusSpec("a", source_prefix="to French, please: ")),
        ("a,source_prefix=", CorpusSpec("a", source_prefix="")),
        ([{"corpus": "a", "name": 2024, "weight": 2, "holdout": False}], CorpusSpec("a", "2024", 2, holdout=False)),
        *((path, CorpusSpec(path)) for path in ("year=1/a", "year=1/*.de", "n=2", "n=2.{lang}", "n=2.de,n=2.en")),
    ],
)
def test_spec_parses_options_and_preserves_paths(flag_value, spec):
    assert make_arguments(train_file=flag_value).get_corpus_specs("train") == [spec]


def test_spec_name_derives_from_file_and_languages():
    specs = make_arguments(train_file=["a", "year=1/a", f"a,{REVERSE_OPTIONS}"]).get_corpus_specs("train")
    assert [spec.name for spec in specs] == ["a", "a_2", "a_en-de"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"train_file": "a,wieght=2"}, "Choose from weight"),
        ({"train_file": "a,weight=much"}, "must be a number"),
        *(({"train_file": f"a,weight={weight}"}, "must be at") for weight in (-1, 1e9, "nan")),
        ({"train_file": ["a,weight=0", "b,weight=0"]}, "Every `weight`"),
        ({"test_file": "a,weight=2"}, "has the option `weight`"),
        ({"train_file": [{"weight": 2}]}, "needs a `corpus`"),
        ({"train_file": [{"corpus": "a", "target_lang": False}]}, "in quotes"),
        ({"test_file": [{"corpus": "a", "name": "../up"}]}, "used in file names"),
        ({"train_file": "a,source_column=2"}, "must be set together"),
        ({"validation_file": ["a", "year=1/a"]}, "Name each one"),
        ({"train_file": "a,holdout=false", "test_holdout": 2}, "none to hold pairs out of"),
        ({"train_file": ["a", "b"], "test_holdout": 2, "test_file": "holdout_a=b"}, "Name each one"),
        ({"train_file": ["a.de,a.en", f"a.de,a.en,{REVERSE_OPTIONS}"]}, "same pairs in both directions"),
    ],
)
def test_invalid_spec_is_rejected(flags, message):
    with pytest.raises(UsageError, match=message):
        load_all_splits(**flags)


def test_holdout_is_excluded_from_reverse_direction():
    splits = load_all_splits(
        train_file=["a", f"a,{REVERSE_OPTIONS}", "b,holdout=false"], validation_holdout=2, test_holdout=3
    )
    assert [(text_set.name, len(text_set.texts)) for text_set in splits.get_sets("test")] == [("a", 3), ("a_en-de", 3)]
    held_out = set().union(*(collect_pairs(text_set) for text_set in splits.sets if text_set.held_out))
    forward, backward, without_holdout = map(collect_pairs, splits.get_sets("train"))
    assert forward == backward == collect_pairs(load_all_splits(train_file="a").sets[0]) - held_out
    assert len(without_holdout) == 20


def test_train_text_includes_all_corpora_and_prefixes():
    sources = load_all_splits(train_file=["a", f"b,{REVERSE_OPTIONS},source_prefix=<de> "]).train["source"][:]
    assert (len(sources), sources[0], sources[20], sources[40]) == (41, "Satz a 0", "sentence b 0", "<de> ")


def test_digest_depends_on_weights_and_directions_but_not_names():
    def compute_digest(*corpora):
        return load_all_splits(train_file=list(corpora)).train_digest

    assert (
        compute_digest("a")
        == compute_digest("x=a,weight=1,target_lang=en")
        == load_all_splits(train_file="a").sets[0].digest
    )
    assert (
        len(
            {
                compute_digest("a"),
                compute_digest("a", "b"),
                compute_digest("a", "b,weight=2"),
                compute_digest("a", "b,source_prefix=x"),
            }
        )
        == 4
    )
