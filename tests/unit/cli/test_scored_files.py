"""What `hf-mlo score` and `hf-mlo compare` reject, and their user metrics."""

import gzip
import json
import tracemalloc
from pathlib import Path

import pytest

from hf_mlo.cli import main
from hf_mlo.data.synthetic import generate_synthetic_pairs

GERMAN, ENGLISH = map(list, zip(*list(generate_synthetic_pairs("train"))[:120], strict=True))
SCORE = "score --references ref --hypotheses hyp"
COMPARE = "compare --references ref --baseline ref --systems hyp --samples 100"
USER_METRICS = """
def Exact(translations, references):
    return [100 * (text in accepted) for text, accepted in zip(translations, references)]

def errors(translations, references, sources):
    return [text == source for text, source in zip(translations, sources, strict=True)]

errors.lower_is_better = True
bleu = Exact
"""


def write_lines(path, lines):
    Path(path).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def run_command(command):
    return main([*command.split(), "--target_lang", "en"])


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines("src", GERMAN)
    write_lines("ref", ENGLISH)
    write_lines("hyp", [*GERMAN[:30], *ENGLISH[30:]])
    Path("My_Metrics.py").write_text(USER_METRICS)


@pytest.mark.parametrize("command", [SCORE, COMPARE])
@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([*ENGLISH[:100], *ENGLISH[101:], ""], "hyp: lines 102 to 120 are shifted"),
        ([*ENGLISH[15:], *[""] * 15], "line N of ref matches line N-15 of hyp"),
        (sorted(ENGLISH, key=len), "hyp: the lines are in a different order"),
        ([f"<pad> {line}</s>" for line in ENGLISH], "special token '<pad>'"),
        ([f"{line}<|im_end|>" for line in ENGLISH], "special token '<|im_end|>'"),
        ([f"eng_Latn {line}" for line in ENGLISH], "special token 'eng_Latn'"),
        ([f"__en__ {line}" for line in ENGLISH], "special token '__en__'"),
        ([line.replace(" ", "</w> ") for line in ENGLISH], "special token '</w>'"),
        ([line.replace("e", "e@@ ", 1) for line in ENGLISH], "subword mark '@@'"),
        ([f"▁{line}".replace(" ", " ▁") for line in ENGLISH], "subword mark '▁'"),
        ([line.replace("a", " ##a") for line in ENGLISH], "subword mark '##'"),
        ([line.replace(" ", " Ġ") for line in ENGLISH], "subword mark 'Ġ'"),
        ([f"{number}\t-0.2500\t{line}" for number, line in enumerate(ENGLISH, 1)], "n-best list"),
        ([f"{index} ||| {line} ||| -0.25" for index, line in enumerate(ENGLISH)], "n-best list"),
    ],
)
def test_unsuitable_hypotheses_need_trust_data(capsys, command, lines, message):
    write_lines("hyp", lines)
    assert run_command(command) == 2
    stderr = capsys.readouterr().err
    assert message in stderr and "--trust_data" in stderr
    assert run_command(f"{command} --trust_data") == 0


def test_n_best_list_is_named_before_line_counts(capsys):
    write_lines("hyp", [f"{number}\t-0.2500\t{line}" for number, line in enumerate(ENGLISH, 1) for _ in range(3)])
    assert run_command(SCORE) == 2
    assert "without --n_best" in capsys.readouterr().err


@pytest.mark.parametrize(("flag", "lines"), [("--references", ENGLISH), ("--source", GERMAN)])
def test_shifted_reference_or_source_is_rejected(capsys, flag, lines):
    write_lines("other", ["", *lines[:-1]])
    assert run_command(f"{SCORE} {flag} other") == 2
    assert "line N of ref matches line N+1 of other" in capsys.readouterr().err


@pytest.mark.parametrize("line", ["Dear @@name@@ and ## friends", "## A title", "Il-Ġermanja u Ġorġ Ġanni", "7 ||| 8"])
def test_marks_in_ordinary_text_are_accepted(line):
    write_lines("hyp", [line] * 20 + ENGLISH[20:])
    assert run_command(SCORE) == 0


def test_unknown_token_and_tags_of_references_are_accepted():
    write_lines("ref", [f"<s>{line}</s>" for line in ENGLISH])
    write_lines("hyp", [f"<s>{line} <unk></s>" for line in ENGLISH])
    assert run_command(SCORE) == 0


def test_wrong_tokenizer_for_unspaced_references_is_rejected(capsys):
    write_lines("ref", ["我们今天下午去公园散步。"] * 120)
    assert run_command(SCORE) == 2
    assert "Check --target_lang" in capsys.readouterr().err


@pytest.mark.parametrize("flags", ["", "--encoding cp1252"])
@pytest.mark.parametrize("path", ["hyp", "ref"])
def test_huge_compressed_line_is_rejected_before_it_is_read(capsys, path, flags):
    assert run_command(SCORE) == 0  # Imports the command's modules, which would count as allocated memory.
    Path(path).write_bytes(gzip.compress(b"First line.\n") + gzip.compress(b"word " * 200_000) * 1500)
    tracemalloc.start()
    try:
        assert run_command(f"{SCORE} {flags}") == 2
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "line 2: longer than the limit" in capsys.readouterr().err and peak_bytes < 200 << 20


def test_ter_rejects_document_on_one_line(capsys):
    write_lines("document", ["word " * 1700])
    assert run_command("score --hypotheses document --references document --metrics ter") == 2
    assert "has 1,700 words" in capsys.readouterr().err


def test_preservation_rates_are_omitted_if_source_has_nothing_to_preserve(capsys):
    write_lines("terms.tsv", ["de\ten", "Zahnrad\tgear"])
    assert run_command(f"{SCORE} --json --source src --glossary terms.tsv --source_lang de") == 0
    assert list(json.loads(capsys.readouterr().out)) == ["bleu", "chrf"]


def test_score_computes_user_metrics(capsys):
    assert run_command(f"{SCORE} --json --source src --metrics My_Metrics.py:Exact chrF My_Metrics.py:errors") == 0
    scores = json.loads(capsys.readouterr().out)
    assert list(scores) == ["Exact", "chrf", "errors"]
    assert (scores["Exact"]["score"], scores["errors"]["score"]) == (75, 0.25)


@pytest.mark.parametrize(("metric", "difference"), [("Exact", "-25.0000"), ("errors", "+0.2500")])
def test_compare_follows_direction_of_user_metric(capsys, metric, difference):
    command = f"{COMPARE} --source src --sentences 0 --metrics My_Metrics.py:{metric}"
    assert run_command(command) == 0
    output, stderr = capsys.readouterr()
    (row,) = (line for line in output.splitlines() if line.startswith("hyp"))
    assert difference in row and row.endswith("worse") and not stderr
    assert run_command(f"{command} --json") == 0
    assert json.loads(capsys.readouterr().out)["metrics"][metric]["systems"][1]["difference"] == float(difference)


@pytest.mark.parametrize(
    ("entry", "message"),
    [("My_Metrics.py:errors", "--source"), ("My_Metrics.py:bleu", "is taken"), ("absent.py:Exact", "absent.py")],
)
def test_unusable_user_metric_is_rejected(capsys, entry, message):
    assert run_command(f"{SCORE} --metrics {entry}") == 2
    assert message in capsys.readouterr().err
