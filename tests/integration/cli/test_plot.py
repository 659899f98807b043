import html
import json
import re

import matplotlib
import pytest
import torch
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hf_mlo import Translator
from hf_mlo.cli import main
from hf_mlo.experiments.attention import compute_attention_map
from hf_mlo.experiments.curves import FIGURES, compute_bleu_time_curve, compute_curve
from hf_mlo.experiments.history import read_history
from tests.helpers.models import make_tiny_model
from tests.helpers.runs import make_run_flags, run_train, write_corpus
from tests.helpers.tokenizer_pairs import GERMAN, make_tokenizers

CHINESE = "猫在睡觉。"


def run_plot(*arguments):
    with matplotlib.rc_context(
        {"svg.fonttype": "none"}
    ):  # Write text elements instead of paths, so tests can read them.
        return main(["plot", *map(str, arguments)])


def read_svg_texts(svg):
    return [html.unescape(text) for text in re.findall(r"<text[^>]*>([^<]*)</text>", svg.read_text(encoding="utf-8"))]


def write_fake_run(directory, *log_entries):
    directory.mkdir(parents=True)
    (directory / "trainer_state.json").write_text(
        json.dumps({"global_step": len(log_entries), "log_history": log_entries})
    )
    return directory


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    return make_tokenizers(tmp_path_factory.mktemp("cache"))


def save_model(directory, tokenizers, name="rnnsearch"):
    model = make_tiny_model(name, vocab_size=tokenizers.target_vocab_size)
    model.generation_config.max_length = 6
    model.save_pretrained(directory)
    tokenizers.save_pretrained(directory)
    return directory


def test_logged_terms_appear_in_tensorboard_and_plots(tmp_path):
    run = tmp_path / "run"
    assert (
        run_train(*make_run_flags(write_corpus(tmp_path / "data"), run, report_to="tensorboard", logging_steps=3)) == 0
    )
    events = EventAccumulator(str(next(run.rglob("events.out.*")).parent)).Reload()
    assert run_plot(run, "--output", tmp_path / "plots", "--format", "svg") == 0
    for name, panels in FIGURES.items():
        assert set(panels.values()) <= set(read_svg_texts(tmp_path / "plots" / f"{name}.svg"))
        for log_key in panels:
            curve = compute_curve([read_history(run)], log_key, "step")
            scalars = events.Scalars(log_key.replace("eval_", "eval/") if "eval_" in log_key else f"train/{log_key}")
            assert [scalar.value for scalar in scalars][: len(curve.x)] == pytest.approx(curve.mean)


def test_compute_curve_returns_mean_and_range():
    first = [{"epoch": 1, "eval_bleu": 10}, {"epoch": 2, "eval_bleu": 8}, {"epoch": 2, "eval_bleu": 10}]
    second = [{"epoch": 1, "loss": 3}, {"epoch": 1, "eval_bleu": 20}]
    assert compute_curve([first, second], "eval_bleu") == ([1, 2], [15, 8], [10, 8], [20, 8])


def test_bleu_time_curve_uses_mean_time():
    def make_history(*points):
        log_entries = [
            {"step": step, "train_seconds": seconds, "eval_bleu": bleu} for step, (seconds, bleu) in enumerate(points)
        ]
        return [*log_entries, {"step": len(log_entries) - 1, "eval_bleu": 99}]

    runs = [make_history((60, 10), (120, 20)), make_history((180, 14), (360, 22)), [{"step": 0, "eval_bleu": 50}]]
    assert compute_bleu_time_curve(runs) == ([2, 4], [12, 21], [10, 20], [14, 22])


def test_plot_reads_checkpoint_of_unfinished_run_and_keeps_labels_literal(tmp_path, capsys):
    log_entry = {"epoch": 1, "step": 5, "eval_bleu": 10, "teacher_forcing_probability": 1}
    write_fake_run(tmp_path / "a" / "checkpoint-5", log_entry)
    labels = ["_first", r"$\bad{$ k=2"]
    runs = (f"{label}={tmp_path / 'a'}" for label in labels)
    assert run_plot(*runs, "--output", tmp_path / "plots", "--format", "svg", "--x", "step") == 0
    assert capsys.readouterr().out.split() == [str(tmp_path / "plots" / "validation_bleu.svg")]
    assert {*labels, "Step"} <= set(read_svg_texts(tmp_path / "plots" / "validation_bleu.svg"))


def test_plot_groups_study_runs_by_variant(tmp_path):
    write_fake_run(tmp_path / "seed-1", {"epoch": 1, "eval_bleu": 10})
    runs = [{"folder": "seed-1", "state": "finished"}, {"folder": "seed-2", "state": "failed"}]
    (tmp_path / "report.json").write_text(json.dumps({"format_version": 1, "variants": [{"name": "A", "runs": runs}]}))
    assert run_plot(tmp_path, "--output", tmp_path, "--format", "svg") == 0
    assert "A" in read_svg_texts(tmp_path / "validation_bleu.svg")


@pytest.mark.parametrize("name", ["rnnsearch", "lstm", "dtmt", "evolved_transformer", "marian", "t5"])
def test_attention_map_shows_generated_translation(tmp_path, tokenizers, name, capsys):
    model = save_model(tmp_path / "model", tokenizers, name)
    assert run_plot(model, "--attention", GERMAN, "--output", tmp_path / "map.svg") == 0
    assert capsys.readouterr().out.split("\n")[0] == Translator.from_pretrained(model)([GERMAN])[0]
    assert GERMAN.replace(" ", "") in "".join(read_svg_texts(tmp_path / "map.svg"))


def test_attention_map_groups_bytes_of_one_character(tokenizers):
    model = make_tiny_model(vocab_size=tokenizers.target_vocab_size)
    attention = compute_attention_map(model, tokenizers, CHINESE, translation="狗。")
    assert attention.source_labels == ["␣", *CHINESE, "</s>"]
    assert attention.target_labels == ["␣", "狗", "。", "</s>"]
    source, labels = (
        torch.tensor(tokenizers.encode_sources([CHINESE])),
        torch.tensor(tokenizers.encode_targets(["狗。"])),
    )
    token_weights = model(source, labels=labels, output_attentions=True).cross_attentions[0][0, 0]
    torch.testing.assert_close(attention.weights[1, 2], token_weights[1:4, 4:7].sum() / 3)
    torch.testing.assert_close(attention.weights.sum(dim=1), torch.ones(4))


def test_attention_plot_requires_font_and_finds_newly_installed_font(tmp_path, tokenizers, monkeypatch, capsys):
    installed_fonts = []
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: installed_fonts)
    arguments = [save_model(tmp_path / "model", tokenizers), "--attention", CHINESE, "--translation", "A cat."]
    assert run_plot(*arguments, "--output", tmp_path / "map.svg") == 2
    assert "fonts-noto-cjk" in capsys.readouterr().err
    assert not (tmp_path / "map.svg").exists()

    installed_fonts.append(write_font(tmp_path / "tiny.ttf", "Tiny Hanzi", CHINESE))
    assert run_plot(*arguments, "--output", tmp_path / "map.svg") == 0
    assert "Tiny Hanzi" in (tmp_path / "map.svg").read_text(encoding="utf-8")


def write_font(path, family, characters):
    font, glyphs = FontBuilder(1000, isTTF=True), [".notdef", "blank"]
    font.setupGlyphOrder(glyphs)
    font.setupCharacterMap(dict.fromkeys(map(ord, characters), "blank"))
    font.setupGlyf(dict.fromkeys(glyphs, TTGlyphPen(None).glyph()))
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": family, "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(path)
    return str(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "not a directory"),
        (["model"], "no readable trainer_state.json"),
        (["empty_run"], "--logging_strategy"),
        (["empty_run", "--output", "a.png"], "--output must be a directory"),
        (["empty_run", "--layer", "1"], "Add --attention"),
        (["model", "--attention", " "], "blank"),
        (["model", "--attention", "Hund " * 300], "shorter"),
        (["model", "--attention", "Hund", "--layer", "2"], "1 to 1"),
        (["model", "--attention", "Hund", "--output", "map.doc"], ".png, .pdf, .svg"),
        (["model", "--attention", "Hund", "--font", "model/config.json"], "not a font"),
    ],
)
def test_plot_usage_errors(tmp_path, tokenizers, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    save_model(tmp_path / "model", tokenizers)
    write_fake_run(tmp_path / "empty_run")
    assert run_plot(*arguments) == 2
    assert message in capsys.readouterr().err
