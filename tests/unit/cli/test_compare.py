import json
from pathlib import Path

import pytest

from hf_mlo.cli import main
from hf_mlo.data.synthetic import generate_synthetic_pairs

COMMAND = "compare --baseline base --references ref --target_lang en --samples 200"


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    german, english = ("\n".join(side) for side in zip(*generate_synthetic_pairs("test")[:40], strict=True))
    texts = {"src": german, "ref": english, "base": english.replace("The ", "Ze "), "bad": german, "short": "a"}
    for name, text in texts.items():
        Path(name).write_text(text, "utf-8")


def test_verdicts_treat_lower_ter_as_better(capsys):
    assert main(f"{COMMAND} --systems ref bad base --metrics bleu ter --source src --sentences 1".split()) == 0
    output = capsys.readouterr().out
    verdicts = [line.split("  ")[-1].strip() for line in output.splitlines() if "±" in line]
    assert verdicts == ["baseline", "better", "worse", "no detectable difference"] * 2
    assert output.count(" on line ") == output.count("\n  source ") == 2
    assert "ref is better on line" in output


def test_json_output_separates_bleu_and_multi_bleu(capsys):
    assert main(f"{COMMAND} --systems ref --metrics bleu multi_bleu --tests randomization --json".split()) == 0
    report = json.loads(capsys.readouterr().out)
    bleu, multi_bleu = report["metrics"]["bleu"], report["metrics"]["multi_bleu"]
    assert bleu["systems"][0]["score"] != multi_bleu["systems"][0]["score"]
    assert bleu["tests"] == {"randomization": {"samples": 200, "seed": 12345}}
    assert bleu["systems"][1]["p_values"]["randomization"] < 0.01
    changes = report["sentences"]["ref"]
    assert [change["baseline"][:3] for change in changes["better"]] == ["Ze "] * 3
    assert changes["worse"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--systems short", "base has 40 lines, but short has 1"),
        ("--systems ref --source short", "short has 1"),
        ("--systems ref --samples 5", "--samples must be at least 100; got 5"),
        ("--systems ref --sentences -1", "--sentences"),
    ],
)
def test_usage_errors_exit_with_status_2(capsys, arguments, message):
    assert main(f"{COMMAND} {arguments}".split()) == 2
    assert message in capsys.readouterr().err
