import gzip
import io
import json
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

from hf_mlo.cli import main

HYPOTHESES = "Le cœur a ses {raisons}\u2028que À ignore. \n\nun chien\rcourt très vite\n"
REFERENCES = "Le cœur a ses {raisons} que la raison ignore.\nbonjour\nun chien court dans le parc\n"


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("hyp").write_bytes(HYPOTHESES.encode())
    Path("ref").write_bytes(REFERENCES.encode())
    Path("ref2").write_bytes("Le cœur ignore.\nsalut\nle chien court très vite\n".encode())


def run_score(capsys, arguments):
    assert main(["score", "--target_lang", "fr", "--json", *arguments.split()]) == 0
    return json.loads(capsys.readouterr().out)


def test_scores_match_sacrebleu_command(capsys):
    actual = run_score(capsys, "--hypotheses hyp --references ref ref2 --metrics bleu chrF ter")
    arguments = "-m sacrebleu ref ref2 -i hyp -m bleu chrf ter -w 6 -f json"
    sacrebleu_process = subprocess.run(
        [sys.executable, *arguments.split()], capture_output=True, check=True, stdin=subprocess.DEVNULL
    )
    assert actual == {
        name: {"score": pytest.approx(result["score"]), "signature": result["signature"]}
        for name, result in zip(["bleu", "chrf", "ter"], json.loads(sacrebleu_process.stdout), strict=True)
    }


def test_scores_are_independent_of_encoding_and_compression(capsys, monkeypatch):
    expected = run_score(capsys, "--hypotheses hyp --references ref")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(HYPOTHESES.replace("\n", "\r\n").encode("utf-16"))))
    Path("ref.gz").write_bytes(gzip.compress(REFERENCES.rstrip().encode("cp1252")))
    assert run_score(capsys, "--hypotheses - --references ref.gz --encoding cp1252") == expected


def test_named_test_sets_are_scored_separately(capsys):
    assert run_score(capsys, "--test_set news hyp ref --test_set talks hyp ref ref2") == {
        "news": run_score(capsys, "--hypotheses hyp --references ref"),
        "talks": run_score(capsys, "--hypotheses hyp --references ref ref2"),
    }


def test_table_has_signatures_and_imports_no_heavy_libraries():
    program = (
        "import sys; from hf_mlo.cli import main;"
        "main('score --hypotheses ref --references ref --target_lang fr --lowercase'.split());"
        "print(sorted({'torch', 'evaluate', 'datasets', 'transformers'} & set(sys.modules)))"
    )
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True, text=True).stdout
    bleu, chrf, heavy_modules = output.splitlines()
    assert bleu.startswith("bleu  100.00  nrefs:1|case:lc|eff:no|tok:13a|")
    assert chrf.startswith("chrf  100.00  nrefs:1|case:lc|")
    assert heavy_modules == "[]"


@pytest.mark.parametrize(
    ("line", "flags", "warning"),
    [
        ("a cat sat .", "--target_lang en", "looks tokenized"),
        ("a cat sat .", "--target_lang en --metrics multi_bleu", None),
        ("我们今天下午去公园散步。", "--target_lang zh", None),
        ("我们今天下午去公园散步。", "--target_lang zh --metrics multi_bleu", "few spaces"),
        ("我们今天下午去公园散步。", "--target_lang en --trust_data", "few spaces"),
        ("我们今天下午去公园散步。", "--target_lang zh --tokenize 13a", "few spaces"),
        ("我们 今天 下午 去 公园 散步 。", "--target_lang zh --metrics multi_bleu", None),
        ("ខ្ញុំទៅផ្សារជាមួយម្តាយ", "--target_lang km --metrics bleu chrf ter nist", None),
        ("དེ་རིང་ང་ཁྲོམ་ལ་འགྲོ་གི་ཡིན།", "--target_lang bo --metrics multi_bleu", "use the metric bleu"),
        ("မႂ်ႇသုင်ၶႃႈယူႇလီ", "--target_lang shn --trust_data", "--tokenize char"),
        ("မႂ်ႇသုင်ၶႃႈယူႇလီ", "--target_lang shn --tokenize char", None),
    ],
)
def test_unsuitable_tokenizer_logs_warning(capsys, line, flags, warning):
    Path("text").write_text(f"{line}\n" * 100, "utf-8")
    assert main(f"score --hypotheses text --references text {flags}".split()) == 0
    stderr = capsys.readouterr().err
    assert warning in stderr if warning else not stderr


@pytest.mark.parametrize(
    ("line", "code_point"), [("کتاب\u200cها را", "U+200C"), ("Ọ\u0300rẹ\u0301 mi", "U+0300"), ("Die Tür, l'été.", None)]
)
def test_moses_word_splitting_logs_warning(capsys, line, code_point):
    pytest.importorskip("sacremoses")
    Path("text").write_text(f"{line}\n", "utf-8")
    flags = "--target_lang en --metrics multi_bleu --moses_tokenize"
    assert main(f"score --hypotheses text --references text {flags}".split()) == 0
    stderr = capsys.readouterr().err
    assert code_point in stderr if code_point else not stderr


@pytest.mark.parametrize("line", ["Cửa hàng đóng cửa lúc tám giờ.", "학교에 갑니다", "がっこうにいきます"])
@pytest.mark.parametrize("forms", [("NFD", "NFC"), ("NFC", "NFD"), ("NFD", "NFD"), ("NFC", "NFC")])
def test_normalization_mismatch_logs_warning_and_is_not_corrected(capsys, line, forms):
    for name, form in zip(("hyp", "ref"), forms, strict=True):
        Path(name).write_text(f"ok\n{unicodedata.normalize(form, line)}\n", "utf-8")
    assert (
        main(["score", "--hypotheses", "hyp", "--references", "ref", "--target_lang", "vi", "--metrics", "chrf"]) == 0
    )
    output = capsys.readouterr()
    if forms[0] == forms[1]:
        assert "100.00" in output.out and not output.err
    else:
        assert "100.00" not in output.out and "Unicode normalization" in output.err and "line 2" in output.err


def test_blank_second_reference_keeps_brevity_penalty(capsys):
    ferry = "The ferry leaves the harbour at nine.\n"
    Path("hyp").write_text(f"{ferry}Please keep your ticket.\nThe café is closed.\n", "utf-8")
    Path("ref").write_text(
        f"{ferry}Please keep your ticket until the end of the whole crossing.\n"
        "The café is closed on Sundays and on all public holidays.\n",
        "utf-8",
    )
    Path("ref2").write_text("The boat departs from the port at nine.\n\n\n")
    bleu = run_score(capsys, "--hypotheses hyp --references ref ref2")["bleu"]
    assert round(bleu["score"], 2) == 39.77 and bleu["signature"].startswith("nrefs:var|")


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")
@pytest.mark.parametrize(
    ("command", "word", "message"),
    [
        (
            "score --hypotheses huge --references ref",
            "mot ",
            "Line 2 of huge has 20,000 words, and TER's limit is 1,000",
        ),
        (
            "score --hypotheses huge --references huge --tokenize char",
            "ไป",
            "Line 2 of the references has 40,000 characters",
        ),
        ("compare --baseline hyp --systems huge --references ref", "mot ", "Line 2 of huge has 20,000 words"),
    ],
)
def test_ter_rejects_long_line_under_memory_limit(command, word, message):
    Path("huge").write_text(f"a\n{word * 20_000}\nb\n", "utf-8")
    program = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29));"
        "from hf_mlo.cli import main; sys.exit(main(sys.argv[1:]))"
    )
    arguments = f"{command} --target_lang fr --metrics bleu ter".split()
    process = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert process.returncode == 2 and message in process.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--hypotheses hyp --references ref long", "hyp has 3 lines, but long has 4"),
        ("--hypotheses absent --references ref", "absent does not exist"),
        ("--hypotheses empty --references empty", "empty is empty"),
        ("--hypotheses hyp", "--references"),
        ("--hypotheses - --references -", "one file only"),
        ("--hypotheses hyp --references ref --tokenize moses", "Unknown BLEU tokenizer 'moses'"),
        ("--hypotheses hyp --references ref --tokenize zh --metrics chrf", "bleu and nist only"),
        ("--hypotheses hyp --references ref --moses_tokenize", "multi_bleu only"),
        ("--test_set hyp ref", "two or more files"),
        ("--test_set a hyp ref --test_set a hyp ref2", "given twice"),
    ],
)
def test_usage_errors_exit_with_status_2(capsys, arguments, message):
    Path("long").write_text("a\nb\nc\nd\n")
    Path("empty").touch()
    assert main(["score", "--target_lang", "fr", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
