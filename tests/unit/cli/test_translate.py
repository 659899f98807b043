import gzip
import io
import shutil
import sys
from pathlib import Path

import pytest
from peft import LoraConfig, get_peft_model
from transformers import AutoTokenizer

from hf_mlo import Translator
from hf_mlo.cli import main
from hf_mlo.data.synthetic import generate_synthetic_pairs
from hf_mlo.errors import UsageError
from hf_mlo.inference.translator import CheckedTranslation, Translation
from tests.helpers.models import make_tiny_model
from tests.helpers.tokenizer_pairs import make_tokenizers
from tests.helpers.training import make_trainer

SOURCES = [source for source, _ in generate_synthetic_pairs("test")[:40]]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("model")
    tokenizers = make_tokenizers(
        tmp_path_factory.mktemp("cache"), generate_synthetic_pairs("train")[:300], vocab_size=600
    )
    tokenizers.save_pretrained(model_directory)
    model = make_tiny_model("bart", vocab_size=tokenizers.target_vocab_size, init_std=1.0)
    model.generation_config.update(max_length=6, num_beams=2)
    model.save_pretrained(model_directory)
    return model_directory


@pytest.fixture(scope="module")
def translator(model_directory):
    return Translator.from_pretrained(model_directory, device="cpu")


@pytest.fixture
def run_translate(model_directory, monkeypatch, capsys):
    def run_translate(text, *flags):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        status = main(["translate", str(model_directory), "--device", "cpu", *map(str, flags)])
        return status, *capsys.readouterr()

    return run_translate


def test_batching_preserves_order_and_translations(translator):
    unbatched = [translator([source])[0] for source in SOURCES]
    assert len(set(unbatched)) > 10
    assert translator(iter(SOURCES), batch_size=2) == unbatched
    assert translator([]) == []


def test_search_defaults_to_saved_settings(translator):
    assert translator(SOURCES) == translator(SOURCES, num_beams=2, max_length=6) != translator(SOURCES, num_beams=1)


@pytest.mark.parametrize(("batch_size", "read_count"), [(1, 1), (2, 32)])
def test_stream_limits_read_ahead(translator, batch_size, read_count):
    lines = iter(SOURCES)
    next(translator.stream(lines, batch_size=batch_size))
    assert len(list(lines)) == len(SOURCES) - read_count


def test_non_string_input_error_gives_its_number(translator):
    with pytest.raises(UsageError, match="Input 2"):
        translator(["Ein Hund.", None])


def test_translate_prints_one_line_per_input_line(run_translate, translator):
    status, output, _ = run_translate("Hallo\n\n  \nWe\rl\u2028t")
    assert status == 0
    assert output.split("\n") == [*translator(["Hallo"]), "", "", *translator(["We\rl\u2028t"]), ""]


def test_n_best_prints_line_numbers_and_descending_scores(run_translate, translator):
    rows = [line.split("\t", 2) for line in run_translate("Ein Hund.\n\n", "--n_best", 3)[1].splitlines()]
    assert [row[0] for row in rows] == ["1"] * 3 + ["2"] * 3
    assert 0 > float(rows[0][1]) > float(rows[1][1]) > float(rows[2][1])
    assert [rows[0][2]] == translator(["Ein Hund."], num_beams=3)


def test_translate_warns_about_overlong_input_and_truncated_output(run_translate):
    status, output, stderr = run_translate("Ein Hund.\n" + "Hund " * 100)
    assert (status, output.count("\n")) == (0, 2)
    assert "Line 2 is too long" in stderr
    assert "reached the limit of 6 tokens" in stderr


def test_interactive_mode_translates_each_line_before_reading_next(model_directory, monkeypatch, capsys):
    output_line_counts = []

    class FakeTerminal(io.RawIOBase):
        def isatty(self):
            return True

        def readable(self):
            return True

        def readinto(self, buffer):
            output_line_counts.append(capsys.readouterr().out.count("\n"))
            line = b"Ein Hund.\n" if len(output_line_counts) < 3 else b""
            buffer[: len(line)] = line
            return len(line)

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(FakeTerminal())))
    assert main(["translate", str(model_directory)]) == 0
    assert output_line_counts == [0, 1, 1]


def test_file_input_shows_progress_bar(run_translate, translator, tmp_path):
    (tmp_path / "in.txt").write_text("\n".join(SOURCES))
    _, output, stderr = run_translate("", "--input", tmp_path / "in.txt", "--output", tmp_path / "out.txt")
    assert output == ""
    assert "40/40" in stderr
    assert (tmp_path / "out.txt").read_text().split("\n")[:-1] == translator(SOURCES)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input", "missing.txt"], "missing.txt"),
        (["--input", "out.txt"], "input file"),
        (["--n_best", 3, "--num_beams", 2], "n_best"),
        (["--length_penalty", "nan"], "length_penalty"),
        *((["--device", name], f"{name!r} cannot be used") for name in ("abacus", "cuda:99", "xla", "hpu", "meta")),
    ],
)
def test_usage_error_exits_with_2_and_preserves_output_file(flags, message, run_translate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out.txt").write_text("existing")
    status, _, stderr = run_translate("Ein Hund.", "--output", "out.txt", *flags)
    assert status == 2
    assert message in stderr
    assert (tmp_path / "out.txt").read_text() == "existing"


def test_output_cannot_overwrite_model_file(run_translate, model_directory):
    before = (model_directory / "config.json").read_text()
    assert run_translate("Ein Hund.", "--output", model_directory / "config.json")[0] == 2
    assert (model_directory / "config.json").read_text() == before


@pytest.mark.parametrize(("language", "is_rejected"), [("fr", True), ("en_GB", False)])
def test_target_lang_mismatch_is_rejected(run_translate, language, is_rejected):
    status, _, stderr = run_translate("Ein Hund.", "--target_lang", language)
    assert (status, "was made for de to en" in stderr) == (2 if is_rejected else 0, is_rejected)


def test_language_flags_are_not_reported_unused_if_model_has_saved_languages(run_translate):
    status, _, stderr = run_translate("Ein Hund.", "--source_lang", "de", "--target_lang", "en")
    assert status == 0
    assert "no effect" not in stderr


def test_from_pretrained_rejects_corrupt_generation_config(model_directory, tmp_path):
    copy = shutil.copytree(model_directory, tmp_path / "model")
    (copy / "generation_config.json").write_text("{")
    with pytest.raises(UsageError, match="generation_config"):
        Translator.from_pretrained(copy)


def test_translator_rejects_mismatched_tokenizer(model_directory):
    with pytest.raises(UsageError, match="tokens that the model lacks"):
        Translator(make_tiny_model("bart"), AutoTokenizer.from_pretrained(model_directory))(SOURCES)


def test_translator_rejects_num_return_sequences(translator):
    with pytest.raises(UsageError, match="n_best"):
        translator(SOURCES, num_return_sequences=2)


def test_translate_rejects_directory_without_model(tmp_path, capsys):
    (tmp_path / "in.txt").write_text("Ein Hund.")
    assert main(["translate", str(tmp_path), "--input", str(tmp_path / "in.txt")]) == 2
    assert "No translation model" in capsys.readouterr().err


def test_saved_lora_adapter_translates_like_trained_model(model_directory, translator, tmp_path):
    base = Translator.from_pretrained(model_directory, device="cpu")
    model = get_peft_model(base.model, LoraConfig(task_type="SEQ_2_SEQ_LM", r=2, target_modules=["v_proj"]))
    extra = {"processing_class": base.tokenizers.source}
    trainer = make_trainer(tmp_path, model, extra=extra, learning_rate=0.3, max_steps=2, generation_max_length=4)
    trainer.train()
    trainer.save_model()
    trained = Translator(model, base.tokenizers.source)(SOURCES, max_length=4)
    assert Translator.from_pretrained(tmp_path, device="cpu")(SOURCES) == trained != translator(SOURCES, max_length=4)


def test_translate_reads_cr_line_endings_and_writes_compressed_output(run_translate, translator, tmp_path):
    assert run_translate("\r".join(SOURCES[:3]), "--output", tmp_path / "out.gz")[0] == 0
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()).decode().splitlines() == translator(SOURCES[:3])


@pytest.mark.parametrize(("flags", "redirected"), [(["--output", "in.de"], "stdin"), (["--input", "in.de"], "stdout")])
def test_output_cannot_overwrite_redirected_input(model_directory, flags, redirected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.de").write_text("Ein Hund.\n")
    with (tmp_path / "in.de").open("r+") as file, monkeypatch.context() as patch:
        patch.setattr(sys, redirected, file)
        assert main(["translate", str(model_directory), *flags]) == 2
    assert "is the input file" in capsys.readouterr().err
    assert (tmp_path / "in.de").read_text() == "Ein Hund.\n"


@pytest.mark.parametrize(("flags", "line"), [([], "a\tb c d\n"), (["--n_best", 1], "1\t-1.0000\ta b c d\n")])
def test_line_breaks_and_tabs_in_translation_are_replaced(run_translate, monkeypatch, flags, line):
    result = CheckedTranslation([Translation("a\tb\nc\r\nd", -1.0)], [], 0.0, False, [])
    monkeypatch.setattr(Translator, "check", lambda *_, **__: [result])
    assert run_translate("Ein Hund.", *flags)[1] == line


def test_cpu_runs_half_precision_weights_in_float32_by_default(model_directory, tmp_path, monkeypatch):
    shutil.copytree(model_directory, tmp_path / "half")
    Translator.from_pretrained(model_directory, dtype="float16").model.save_pretrained(tmp_path / "half")
    (tmp_path / "text").write_text(SOURCES[0], encoding="utf-8")
    dtypes = []
    monkeypatch.setattr(Translator, "check", lambda self, *_, **__: dtypes.append(str(self.model.dtype)) or [])
    for flags in ([], ["--dtype", "auto"], ["--dtype", "bfloat16"]):
        assert main(["translate", f"{tmp_path}/half", "--input", f"{tmp_path}/text", "--device", "cpu", *flags]) == 0
    assert dtypes == ["torch.float32", "torch.float16", "torch.bfloat16"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_exits_with_2_and_leaves_no_report(run_translate, tmp_path):
    status, _, stderr = run_translate("Ein Hund.", "--output", "/dev/full", "--report", tmp_path / "out" / "report")
    assert status == 2
    assert "Cannot write /dev/full: No space left" in stderr
    assert not list((tmp_path / "out").iterdir())
