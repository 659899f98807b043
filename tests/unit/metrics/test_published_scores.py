import csv
import json

import pytest

from hf_mlo.cli import main
from hf_mlo.metrics.scores import ScoreOptions, compute_score
from hf_mlo.utils.text_io import read_lines


def score_files(name, language, hypotheses, *references):
    per_sentence = list(zip(*map(read_lines, references), strict=True))
    return compute_score(name, list(read_lines(hypotheses)), per_sentence, ScoreOptions(language)).score


@pytest.mark.parametrize("name", ["bleu", "chrf"])
@pytest.mark.parametrize("references", ["A", "B", "all"])
@pytest.mark.parametrize(("pair", "system"), [("de-en", "Online-B"), ("de-en", "PROMT"), ("en-zh", "Online-B")])
def test_wmt22_scores_match_published(real_data, pair, system, references, name):
    directory, language = real_data / "metrics/wmt22", pair[-2:]
    rows = csv.DictReader(read_lines(directory / "published-scores.tsv"), delimiter="\t")
    published = {(row["pair"], row["system"], row["metric"]): float(row["score"]) for row in rows}
    paths = [directory / f"{pair}.ref.{letter}.{language}" for letter in references.replace("all", "AB")]
    score = score_files(name, language, directory / f"{pair}.hyp.{system}.{language}", *paths)
    assert score == pytest.approx(published[pair, system, f"{name}-{references}"], abs=0.001)


@pytest.mark.parametrize(
    ("hypotheses", "references", "published"),
    [
        ("wmt15-nltk/google.ru", "wmt15-nltk/ref.ru", 23.17),
        ("iwslt16-multibleu/tst2013.hyp.E19.en", "iwslt16-multibleu/tst2013.ref.en", 28.06),
        ("iwslt16-multibleu/tst2013.hyp.E02.en", "iwslt16-multibleu/tst2013.ref.en", 2.17),
    ],
)
def test_multi_bleu_matches_published(real_data, hypotheses, references, published):
    directory = real_data / "metrics"
    assert (
        round(score_files("multi_bleu", hypotheses[-2:], directory / hypotheses, directory / references), 2)
        == published
    )


def test_nist_matches_published(real_data, capsys):
    # The published score used these SGML files, whose references are tokenized differently from ref.ru.
    system, reference = (
        str(real_data / f"metrics/wmt15-nltk/newstest2015-100sents-enru-{name}.ru.sgm") for name in ("google", "ref")
    )
    files = ["--hypotheses", system, "--references", reference]
    assert main(["score", *files, "--target_lang", "ru", "--metrics", "nist", "--json"]) == 0
    assert round(json.loads(capsys.readouterr().out)["nist"]["score"], 4) == 5.0564
