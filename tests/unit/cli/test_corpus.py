import gzip
import json
import subprocess
import sys

import pytest

from hf_mlo.cli import main
from tests.helpers.corpus_files import PAIRS, write_file, write_json_lines, write_parallel_text


def run_corpus(*arguments):
    return main(["corpus", "--source_lang", "de_DE", "--target_lang", "en", *map(str, arguments)])


def read_records(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def test_corpus_prints_report_and_writes_translation_records(tmp_path, capsys):
    pairs = [("a\u2028b", "A"), ("", "B"), *PAIRS]
    output, dropped = tmp_path / "out.jsonl", tmp_path / "dropped.jsonl"
    test_set = write_json_lines(tmp_path, PAIRS[1:])
    assert (
        run_corpus(
            write_parallel_text(tmp_path, pairs), "--output", output, "--dropped", dropped, "--test_file", test_set
        )
        == 0
    )
    assert read_records(output) == [{"translation": {"de": de, "en": en}} for de, en in (pairs[0], PAIRS[0])]
    assert [(record["line"], record["target"]) for record in read_records(dropped)] == [
        (line, pairs[line - 1][1]) for line in (2, 4, 5)
    ]
    assert "2 pairs, 3 dropped of 5 read" in capsys.readouterr().out
    assert run_corpus(tmp_path / "corpus", "--test_file", test_set, "--drop_overlap", "false") == 0
    assert "4 pairs, 1 dropped of 5 read" in capsys.readouterr().out


def test_keep_all_writes_every_line_and_reference_to_stdout(tmp_path, capfd):
    path = write_file(tmp_path / "t.csv", "source,ref1,ref2\na,A,Ah\n,B,Be\n")
    assert run_corpus(path, "--keep_all", "--output", "-") == 0
    output, report = capfd.readouterr()
    assert [json.loads(line)["translation"] for line in output.splitlines()] == [
        {"de": "a", "en": ["A", "Ah"]},
        {"de": "", "en": ["B", "Be"]},
    ]
    assert "2 pairs with 2 references" in report


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [("a\n", None, "c.en does not exist"), ("a\nb\n", "A\n", "has 2 lines but"), ("a\n\n", "\nB\n", "no usable pair")],
)
def test_invalid_input_exits_with_status_2_and_preserves_output(tmp_path, capsys, source, target, message):
    write_file(tmp_path / "c.de", source)
    if target:
        write_file(tmp_path / "c.en", target)
    output = write_file(tmp_path / "out.jsonl", "previous output")
    assert run_corpus(tmp_path / "c", "--output", output) == 2
    assert message in capsys.readouterr().err
    assert output.read_text() == "previous output"


def test_corpus_does_not_overwrite_input(tmp_path):
    path = write_json_lines(tmp_path, [*PAIRS, ("", "x")])
    before = path.read_bytes()
    assert run_corpus(path, "--output", path) == 2
    assert path.read_bytes() == before


def test_corpus_imports_no_heavy_libraries():
    script = (
        "import sys; from hf_mlo.cli import main; "
        "status = main(['corpus', 'synthetic:test', '--source_lang', 'de', '--target_lang', 'en']); "
        "sys.exit(status or sorted({'torch', 'transformers', 'datasets', 'pyarrow'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_output_suffix_selects_compression(tmp_path):
    assert run_corpus(write_parallel_text(tmp_path, PAIRS[:1]), "--output", tmp_path / "out.jsonl.gz") == 0
    assert json.loads(gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()))["translation"]["en"] == PAIRS[0][1]
    assert run_corpus(tmp_path / "corpus", "--output", tmp_path / "out.tsv.gz") == 2


def test_message_keys_as_source_text_log_warning(tmp_path, capsys):
    path = tmp_path / "de.po"
    path.write_text('msgid "cart.empty.title"\nmsgstr "Ihr Warenkorb ist leer"\n')
    assert main(["corpus", str(path), "--source_lang", "en", "--target_lang", "de"]) == 0
    assert f"Warning: {path}: the originals look like keys" in capsys.readouterr().err
