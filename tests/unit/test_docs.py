"""Links in the docs resolve, and their examples run. Examples that need the quick start are in test_package.py."""

import re

import pytest

from hf_mlo import Translator
from hf_mlo.data.batching import PairCollator
from tests.helpers.docs_pages import PAGES, read_python_examples
from tests.helpers.models import make_tiny_model


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


def test_scoring_example_runs():
    (example,), namespace = read_python_examples("scores.md"), {}
    exec(example, namespace)
    assert 0 < namespace["score"] <= 100


def test_training_example_saves_a_model(t5_small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = read_python_examples("training.md")
    exec(example, {})
    translator = Translator.from_pretrained("runs/t5", source_prefix="translate English to German: ")
    assert "Hund" in translator(["A dog runs."])[0]


def test_readme_loss_term_trains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = read_python_examples("../README.md")
    pairs = [{"input_ids": [5, 6, 2], "labels": [7, 8, 9, 2]}, {"input_ids": [6, 2], "labels": [8, 2]}]
    namespace = {"model": make_tiny_model("rnnsearch"), "collator": PairCollator(0), "train_dataset": pairs}
    exec(example, namespace)
    assert namespace["trainer"].term_log.pop_means()["confidence"] < 0
