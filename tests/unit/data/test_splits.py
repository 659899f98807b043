import json
import socket
from concurrent.futures import ThreadPoolExecutor

import datasets
import pytest

from hf_mlo.data.arguments import DataArguments
from hf_mlo.data.splits import load_splits
from hf_mlo.errors import UsageError
from tests.helpers.corpus_files import (
    PAIRS,
    write_file,
    write_json_lines,
    write_parallel_text,
    write_parquet,
    write_tmx,
)

# Each source occurs twice, with different translations.
MANY_PAIRS = [(f"Satz {number}", f"{word} {number}") for word in ("sentence", "phrase") for number in range(50)]


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    attempts = []

    def reject_lookup(*address, **_):
        attempts.append(address)
        raise OSError("tests have no network")

    monkeypatch.setattr(socket, "getaddrinfo", reject_lookup)
    yield
    assert not attempts


@pytest.fixture
def load(tmp_path):
    def load(split_names="train validation test", **flags):
        args = DataArguments(source_lang="de", target_lang="en", **flags)
        requested = {split: split in split_names for split in ("train", "validation", "test")}
        return load_splits(args, **requested, cache_dir=str(tmp_path / "cache"))

    return load


def list_pairs(dataset):
    return list(zip(dataset["source"], dataset["target"], strict=True))


def find_arrow_file(tmp_path):
    (path,) = tmp_path.glob("cache/hf_mlo/*/pairs.arrow")
    return path


def test_cleaning_applies_only_to_training(tmp_path, load):
    pairs = [("a", "A"), ("", "B"), ("c", ""), ("d e", "D E"), ("a", "A")]
    evaluation_corpus = write_parallel_text(tmp_path, pairs, "held")
    train = write_parallel_text(tmp_path, [("x", "X"), ("", "Y"), ("A ", "other")])
    splits = load(
        train_file=train,
        validation_file=evaluation_corpus,
        test_file=evaluation_corpus,
        max_words=1,
        drop_duplicates=True,
    )
    assert splits.train.to_dict() == {"source": ["x"], "target": ["X"]}
    assert list_pairs(splits.validation) == list_pairs(splits.tests[""]) == pairs
    assert splits.validation[0] == {"source": "a", "target": "A", "references": ["A"]}
    assert "source also in validation (--drop_overlap): line 3" in splits.report
    assert "2 kept with an empty side: lines 2, 3" in splits.report


def test_overlap_covers_unrequested_and_truncated_sets(tmp_path, load):
    files = {"train_file": write_parallel_text(tmp_path, PAIRS), "test_file": write_json_lines(tmp_path, PAIRS[1:])}
    splits = load("train", **files, max_predict_samples=1)
    assert (list_pairs(splits.train), splits.tests, splits.validation_digest) == (PAIRS[:1], {}, "")
    assert list_pairs(load("train", **files, drop_overlap=False).train) == PAIRS


def test_validation_on_only_training_corpus_warns_and_keeps_pairs(tmp_path, load, caplog):
    corpus = write_json_lines(tmp_path, PAIRS)
    assert list_pairs(load("train validation", train_file=corpus, validation_file=corpus).train) == PAIRS
    assert "Validation is not held out: 3 of 3 pairs are in the training data" in caplog.text


def test_named_test_sets_pad_uneven_references(tmp_path, load):
    uneven = write_file(tmp_path / "u.jsonl", '{"de":"a","en":"A"}\n{"de":"b","en":["B","Be"]}')
    tests = load("test", test_file=[f"two={uneven}", write_json_lines(tmp_path, PAIRS)]).tests
    assert list(tests) == ["two", "c"]
    assert list(tests["two"]["references"]) == [["A", "A"], ["B", "Be"]]


def test_malformed_test_row_is_rejected(tmp_path, load):
    with pytest.raises(UsageError, match=r"t\.csv, line 3: more cells"):
        load("test", test_file=write_file(tmp_path / "t.csv", "de,en\na,A\nb, c,B\n"))


@pytest.mark.parametrize(
    ("split_names", "flags", "message"),
    [
        ("train", {}, "--train_file"),
        ("validation", {}, "--validation_file"),
        ("test", {}, "--test_file"),
        ("test", {"test_holdout": 5}, "--train_file"),
    ],
)
def test_missing_split_is_rejected(load, split_names, flags, message):
    with pytest.raises(UsageError, match=message):
        load(split_names, **flags)


def test_holdout_sets_have_disjoint_sources(tmp_path, load):
    splits = load(
        train_file=write_parallel_text(tmp_path, MANY_PAIRS), validation_holdout=0.1, test_holdout=8, drop_overlap=False
    )
    train, validation, test = (
        set(dataset["source"]) for dataset in (splits.train, splits.validation, splits.tests[""])
    )
    assert (len(train), len(validation), len(test), len(train | validation | test)) == (37, 5, 8, 50)
    assert len(splits.train) == 74
    assert set(list_pairs(splits.tests[""])) <= set(MANY_PAIRS)


def test_holdout_depends_only_on_seed_and_size(tmp_path, load):
    def load_test_sources(pairs, **flags):
        return set(
            load("test", train_file=write_parallel_text(tmp_path, pairs), test_holdout=8, **flags).tests[""]["source"]
        )

    assert (
        load_test_sources(MANY_PAIRS)
        == load_test_sources(MANY_PAIRS[::-1], validation_holdout=9, max_words=1)
        != load_test_sources(MANY_PAIRS, holdout_seed=1)
    )


def test_holdout_excludes_test_set_and_requires_remainder(tmp_path, load):
    files = {
        "train_file": write_parallel_text(tmp_path, MANY_PAIRS),
        "test_file": write_json_lines(tmp_path, MANY_PAIRS[:45]),
    }
    assert set(list_pairs(load(**files, validation_holdout=4).validation)) < set(MANY_PAIRS[45:50])
    with pytest.raises(UsageError, match=r"ask for 5 pairs, but .* has only 5"):
        load(**files, validation_holdout=5)


def test_digests_depend_on_texts_not_files(tmp_path, load):
    text, memory = (load("train", train_file=writer(tmp_path, PAIRS)) for writer in (write_parallel_text, write_tmx))
    assert (text.train_digest, text.train._fingerprint) == (memory.train_digest, memory.train._fingerprint)
    shorter = load("train", train_file=tmp_path / "corpus", max_train_samples=2)
    edited = load("train", train_file=write_parallel_text(tmp_path, PAIRS[::-1]))
    assert list_pairs(shorter.train) == PAIRS[:2]
    assert list_pairs(edited.train) == PAIRS[::-1]
    assert len({splits.train_digest for splits in (text, shorter, edited)}) == 3


def test_digests_match_previous_release(tmp_path, load):
    corpus = write_parallel_text(tmp_path, MANY_PAIRS)
    reverse_corpus = f"{corpus},source_lang=en,target_lang=de,weight=2,holdout=false"
    splits = load(
        train_file=[str(corpus), reverse_corpus], test_file="synthetic:test", validation_holdout=5, max_words=9
    )
    assert splits.train_digest == "631966a8e0ba7f8eacfe4d3924631add668047731d750c3adcf38878ed702e1b"
    assert splits.validation_digest == "9a77c3c66a6cfd5798255705c81493278e147a6907046b76804eef046176c2aa"


def test_cache_is_reused_for_moved_corpus_and_map(tmp_path, load):
    def load_and_map(directory):
        splits = load("train", train_file=write_parallel_text(tmp_path / directory, [*PAIRS, ("", "x")]))
        return splits.report, splits.train.map(lambda row: {"n": len(row["source"])}).cache_files

    first_report, first_files = load_and_map("here")
    inode = find_arrow_file(tmp_path).stat().st_ino
    report, files = load_and_map("there")
    assert find_arrow_file(tmp_path).stat().st_ino == inode
    assert report == first_report.replace("/here/", "/there/")
    assert files == first_files != []


def test_overwrite_cache_rebuilds_only_on_first_rank(tmp_path, load, monkeypatch):
    corpus = write_parallel_text(tmp_path, PAIRS)
    in_use = load("train", train_file=corpus).train
    inode = find_arrow_file(tmp_path).stat().st_ino
    for rank, rebuilt in (("1", False), ("0", True)):
        monkeypatch.setenv("LOCAL_RANK", rank)
        load("train", train_file=corpus, overwrite_cache=True)
        assert (find_arrow_file(tmp_path).stat().st_ino != inode) == rebuilt
    assert list_pairs(in_use) == PAIRS


@pytest.mark.parametrize("file_name", ["summary.json", "pairs.arrow", "hashes.npy"])
def test_cache_rebuilds_incomplete_entry(tmp_path, load, file_name):
    corpus = write_parallel_text(tmp_path, MANY_PAIRS)
    load("train", train_file=corpus)
    path = find_arrow_file(tmp_path).with_name(file_name)
    content = path.read_bytes()
    path.rename(path.with_name("unfinished"))
    write_file(path, content[: len(content) // 2])
    assert list_pairs(load("train", train_file=corpus).train) == MANY_PAIRS


def test_concurrent_loads_agree(tmp_path, load):
    corpus = write_parallel_text(tmp_path, MANY_PAIRS * 20)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda _: list_pairs(load("train", train_file=corpus, overwrite_cache=True).train), range(4))
    assert list(results) == [MANY_PAIRS * 20] * 4


def test_unwritable_cache_error_names_flag(tmp_path, load):
    write_file(tmp_path / "cache", "a file")
    with pytest.raises(UsageError, match="--cache_dir"):
        load("train", train_file="synthetic:test")


def test_dataset_directory_with_configurations(tmp_path, load):
    directory = tmp_path / "dataset"
    files = [{"split": "train", "path": "de-en/c.parquet"}, {"split": "dev", "path": "de-en/dev/c.parquet"}]
    configs = [{"config_name": name, "data_files": files} for name in ("de-en", "other")]
    write_file(directory / "README.md", f"---\nconfigs: {json.dumps(configs)}\n---\n")
    (directory / "de-en/dev").mkdir(parents=True)
    write_parquet(directory / "de-en", PAIRS)
    write_parquet(directory / "de-en/dev", PAIRS[2:])
    splits = load("train validation", dataset_name=directory, dataset_config_name="de-en")
    assert (list_pairs(splits.train), list_pairs(splits.validation)) == (PAIRS[:2], PAIRS[2:])
    with pytest.raises(UsageError, match="has no test split"):
        load(dataset_name=directory, dataset_config_name="de-en")
    with pytest.raises(UsageError, match="--dataset_config_name"):
        load("train", dataset_name=directory)


def test_dataset_tables_bypass_pandas(tmp_path, load):
    write_file(tmp_path / "dataset/train.tsv", 'de\ten\n"Hallo\tHi\nnull\t007\nEnde"\tend\n')
    splits = load("train test", dataset_name=tmp_path / "dataset", test_file=write_json_lines(tmp_path, PAIRS))
    assert list_pairs(splits.train) == [('"Hallo', "Hi"), ("null", "007"), ('Ende"', "end")]


def test_dataset_saved_to_disk(tmp_path, load):
    features = datasets.Features({"translation": datasets.Translation(["de", "en"])})
    rows = datasets.Dataset.from_list([{"translation": {"de": de, "en": en}} for de, en in PAIRS], features=features)
    datasets.DatasetDict({"test": rows}).save_to_disk(tmp_path / "dataset")
    assert list_pairs(load("test", dataset_name=tmp_path / "dataset").tests[""]) == PAIRS
