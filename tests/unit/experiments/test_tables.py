import html
import re

import pytest
from markdown_it import MarkdownIt

from hf_mlo.errors import UsageError
from hf_mlo.experiments.latex import format_latex_report
from hf_mlo.experiments.report import write_report
from hf_mlo.experiments.report_schema import read_report
from hf_mlo.experiments.tables import format_markdown_report, format_text_report

NAMES = ["007", "1e3", "nan", "a|b", "*x* _y_ a_b", "[1](z)", "<b>&amp;", r"50% $\alpha$ #1 {~^}", "`c`", "中文"]


def make_report(names, seeds=(1, 2)):
    def make_summary(mean):
        return {"mean": mean, "sd": 0.25 if len(seeds) > 1 else None, "seeds": list(seeds)}

    difference = {"control": "control", "mean": 1.5, "interval": [-0.5, 3.5], "covers_seeds": len(seeds) > 1}
    measures = dict.fromkeys(
        ("validation_bleu", "updates", "training_seconds", "training_cpu_seconds"), make_summary(600)
    )
    all_names = ["control", *names]
    bleu = {
        "signature": "nrefs:1|tok:13a",
        "scores": dict.fromkeys(all_names, make_summary(31.5)),
        "differences": [difference | {"variant": name, "verdict": "no detectable difference"} for name in names],
    }
    ratios = dict.fromkeys(all_names, make_summary(0.98))
    return {
        "study": "my_study",
        "confidence": 0.95,
        "variants": [{"name": name, "changes": {}, "runs": [], **measures} for name in all_names],
        "test_sets": [{"name": "news_2014", "sentences": 1000, "length_ratio": ratios, "metrics": {"bleu": bleu}}],
    }


def test_text_row_has_score_interval_and_verdict():
    row = next(line for line in format_text_report(make_report(["MLO"])).splitlines() if line.startswith("MLO"))
    cells = ["MLO", "2", "31.50 ± 0.25", "control", "+1.50", "-0.50 to +3.50", "no detectable difference"]
    assert re.split(" {2,}", row) == [*cells, "0.980", "10.0 min"]


def test_names_are_literal_in_markdown_text_and_json(tmp_path):
    report = make_report(NAMES)
    page = MarkdownIt().enable(["table", "strikethrough"]).render(format_markdown_report(report, []))
    first_cells = re.findall(r"<tr>\n<td>(.*)</td>", page)
    assert not any("<" in cell for cell in first_cells)
    assert list(map(html.unescape, first_cells)) == ["control", *NAMES] * 2
    assert all(f"\n{name}  " in format_text_report(report) for name in NAMES)
    write_report(report, tmp_path, [])
    assert read_report(tmp_path) == report


def test_names_are_escaped_in_latex():
    latex = format_latex_report(make_report(NAMES))
    rows = latex.partition("\\midrule\n")[2].partition("\n\\bottomrule")[0].splitlines()
    assert {len(re.split(r"(?<!\\)&", row)) for row in rows} == {4}
    assert [row.partition(" & ")[0] for row in rows[1:9]] == [
        *NAMES[:3],
        r"a\textbar{}b",
        r"{*}x{*} \_y\_ a\_b",
        "{[}1](z)",
        r"\textless{}b\textgreater{}\&amp;",
        r"50\% \$\textbackslash{}alpha\$ \#1 \{\textasciitilde{}\textasciicircum{}\}",
    ]
    assert r"95\% interval" in latex
    assert r"news\_2014" in latex


@pytest.mark.parametrize(("metric", "best"), [("bleu", "MLO"), ("ter", "noise")])
def test_latex_table_has_test_set_columns_bold_best_and_markers(metric, best):
    report = make_report(["MLO", "noise"])
    (test_set,) = report["test_sets"]
    results = test_set["metrics"]["bleu"]
    means = {"control": 31.5, "MLO": 33.0, "noise": 29.0}
    results["scores"] = {name: results["scores"][name] | {"mean": mean} for name, mean in means.items()}
    for difference in results["differences"]:
        difference["verdict"] = "better" if difference["variant"] == best else "worse"
    report["test_sets"] = [test_set | {"name": name, "metrics": {metric: results}} for name in ("a", "b")]
    latex = format_latex_report(report)
    assert r"System & a & b & Training \\" in latex
    for name, mean in means.items():
        formatted_mean = rf"\textbf{{{mean:.2f}}}" if name == best else f"{mean:.2f}"
        marker = {"control": "", best: r"$^{\dagger}$"}.get(name, r"$^{\ddagger}$")
        assert " & ".join([name, *[rf"{formatted_mean} $\pm$ 0.25{marker}"] * 2, "10.0 min"]) in latex
    caption = latex.partition(r"\caption")[2]
    assert caption.count("tok:13a") == caption.count("Each is compared with control.") == 1


@pytest.mark.parametrize(
    "render", [format_text_report, format_latex_report, lambda report: format_markdown_report(report, [])]
)
def test_single_seed_report_notes_excluded_training_variance(render):
    assert "It excludes the variance of training" in render(make_report(["MLO"], seeds=[1]))
    assert "one seed" not in render(make_report(["MLO"]))


def test_read_report_rejects_newer_format(tmp_path):
    write_report(make_report([]) | {"format_version": 2}, tmp_path, [])
    with pytest.raises(UsageError, match="newer"):
        read_report(tmp_path)
