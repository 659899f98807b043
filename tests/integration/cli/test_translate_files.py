"""`hf-mlo translate` with documents, glossaries, memories and reports, and the commands in docs/localizing.md."""

import json
import re
import shlex
import shutil
import subprocess

import polib
import pytest

from hf_mlo.cli import main
from tests.helpers.corpus_files import make_tmx, write_file
from tests.helpers.models import make_tiny_model
from tests.helpers.runs import REPOSITORY_ROOT
from tests.helpers.tokenizer_pairs import make_tokenizers

CATALOGUE = r"""msgid ""
msgstr ""
"Content-Type: text/plain; charset=UTF-8\n"
"Language: LANGUAGE\n"
"Plural-Forms: nplurals=2; plural=(n != 1);\n"

# Keep me.
msgid "Done"
msgstr "Approved"

msgid "Save the file"
msgstr ""

#, c-format
msgid "One pump left"
msgid_plural "%d pumps left"
msgstr[0] ""
msgstr[1] ""

#, python-format
msgid "Hello <b>%(name)s</b>. Check the pump.\n"
msgstr ""
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    tokenizers = make_tokenizers(tmp_path_factory.mktemp("cache"), languages=("en", "fr"))
    tokenizers.save_pretrained(directory)
    model = make_tiny_model("bart", vocab_size=tokenizers.target_vocab_size, init_std=1.0)
    model.generation_config.update(max_length=6)
    model.save_pretrained(directory)
    return directory


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path / "todo.po", CATALOGUE.replace("LANGUAGE", "fr"))
    write_file(tmp_path / "terms.tsv", "fr\ten\nmotopompe\tpump\n")
    pairs = [("Save the file", "Enregistrer le fichier"), *((f"Page {n} of %s", f"Page {n} de %s") for n in range(20))]
    write_file(tmp_path / "memory.tmx", make_tmx([("en", source), ("fr", target)] for source, target in pairs))
    return tmp_path


def run_command(command):
    return main(shlex.split(command))


def assert_catalogue_filled(path):
    done, saved, plural, greeting = polib.pofile(path)
    assert done.msgstr == "Approved"
    assert done.tcomment == "Keep me."
    assert not done.fuzzy
    assert saved.msgstr == "Enregistrer le fichier"
    assert saved.fuzzy
    assert ["%d" in form for form in plural.msgstr_plural.values()] == [False, True]
    assert re.fullmatch(r"(?i).*<b>%\(name\)s</b>.*motopompe.*\n", greeting.msgstr)


def test_po_file_is_filled_from_memory_glossary_and_model(model, working_directory, capsys):
    assert (
        run_command(f"translate {model} --input todo.po --output done.po --memory memory.tmx --glossary terms.tsv") == 0
    )
    assert_catalogue_filled(working_directory / "done.po")
    assert "4 segment(s), 1 from the memory" in capsys.readouterr().err


def test_po_memory_matches_context_and_plural_form(model, working_directory):
    header = 'msgid ""\nmsgstr "Language: pl\\nPlural-Forms: nplurals=3; plural=(n==1 ? 0 : n<5 ? 1 : 2);\\n"\n'
    entries = 'msgctxt "verb"\nmsgid "Open"\nmsgstr "{}"\n\nmsgid "Open"\nmsgstr "{}"\n\n'
    entries += 'msgid "%d sheep"\nmsgid_plural "%d sheep"\n' + "".join(f'msgstr[{n}] "{{}}"\n' for n in range(3))
    approved = ["Otwórz", "Otwarty", "%d owca", "%d owce", "%d owiec"]
    write_file(working_directory / "old.po", header + entries.format(*approved))
    write_file(working_directory / "new.po", header + entries.format(*[""] * 5))
    # The model is for French, and the memory fills every entry.
    assert run_command(f"translate {model} --input new.po --output done.po --memory old.po --source_prefix=") == 0
    verb, adjective, sheep = polib.pofile(working_directory / "done.po")
    assert [verb.msgstr, adjective.msgstr, *sheep.msgstr_plural.values()] == approved


def test_xliff_outdated_target_is_replaced_and_keeps_inline_code(model, working_directory):
    text = '<x id="N"/> parcels are waiting.'
    unit = f'<trans-unit id="1"><source>{text}</source><target state="needs-translation">{text}</target></trans-unit>'
    write_file(
        working_directory / "a.xlf",
        f'<xliff version="1.2"><file source-language="en"><body>{unit}</body></file></xliff>',
    )
    assert run_command(f"translate {model} --input a.xlf --output b.xlf") == 0
    filled = (working_directory / "b.xlf").read_text()
    [target] = re.findall('<target state="needs-review-translation".*?>(.*)</target>', filled)
    assert target.count('<x id="N"/>') == 1
    assert "parcels" not in target
    assert 'target-language="fr"' in filled


def test_po_language_mismatch_is_rejected(model, working_directory, capsys):
    write_file(working_directory / "todo.po", CATALOGUE.replace("LANGUAGE", "pl"))
    assert run_command(f"translate {model} --input todo.po --output done.po") == 2
    assert "was made for en to fr" in capsys.readouterr().err


def test_report_lists_every_flagged_line_worst_first(model, working_directory, capsys):
    write_file(working_directory / "in.txt", "Save the file\n" + "The dog sleeps\n" * 25 + "=Pay 17 to %s\n")
    assert run_command(f"translate {model} --input in.txt --memory memory.tmx --report check.txt") == 0
    report = (working_directory / "check.txt").read_text()
    line_numbers = list(map(int, re.findall(r"^line (\d+):", report, re.M)))
    assert (line_numbers[0], sorted(line_numbers)) == (27, list(range(2, 28)))
    assert "changed number (17 became" in report.splitlines()[0]
    assert "and 6 more" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--input todo.po --n_best 2", "a file to fill"),
        ("--input memory.tmx", "TMX"),
        ("--input todo.po --output terms.tsv --glossary terms.tsv", "is the glossary"),
        ("--input todo.po --report memory.tmx --memory memory.tmx", "is the memory"),
        ("--input todo.po --report todo.po", "is the input file"),
        ("--input todo.po --report a --output ./a", "are both"),
        ("--input todo.po --protect (", "regular expression"),
        ("--input todo.po --glossary absent.tsv", "absent.tsv"),
    ],
)
def test_usage_error_changes_no_file(model, working_directory, capsys, flags, message):
    before = {path: path.read_bytes() for path in working_directory.iterdir()}
    assert run_command(f"translate {model} {flags}") == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == before


def test_piped_po_file_is_rejected(model, working_directory, monkeypatch, capsys):
    with (working_directory / "todo.po").open() as file:
        monkeypatch.setattr("sys.stdin", file)
        assert run_command(f"translate {model}") == 2
    assert "Pass its path as --input" in capsys.readouterr().err


def test_score_reports_preservation_rates(working_directory, capsys):
    write_file(working_directory / "in.en", "The pump %s\nPump {a} and pump {b}\nA {pump}\n")
    write_file(working_directory / "out.fr", "La motopompe %s %s\nMotopompe {a} et motopompes {b}\nUn {pump}\n")
    command = "score --hypotheses out.fr --references out.fr --target_lang fr --glossary terms.tsv --source_lang en"
    assert run_command(f"{command} --source in.en --json") == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["placeholders"] == {"score": 75, "signature": "kept:3|of:4"}
    assert scores["terms"] == {"score": pytest.approx(200 / 3), "signature": "kept:2|of:3"}
    assert run_command(command) == 2


def test_localizing_doc_commands_succeed(t5_small, working_directory):
    blocks = re.findall(
        r"^```bash\n(.*?)^```", (REPOSITORY_ROOT / "docs/localizing.md").read_text(encoding="utf-8"), re.M | re.S
    )
    commands = [shlex.split(line) for line in "".join(blocks).replace("\\\n", "").splitlines()]
    assert [argv[0] for argv in commands] == ["hf-mlo"] * 3 + ["msgfmt"]
    assert [main(argv[1:]) for argv in commands[:3]] == [0] * 3
    assert_catalogue_filled(working_directory / "done.po")
    assert (working_directory / "check.txt").exists()
    if shutil.which("msgfmt"):
        subprocess.run(commands[3], check=True)
