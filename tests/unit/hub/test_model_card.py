"""Cards are rendered as GitHub-flavoured Markdown, where a user's text must render literally."""

import ast
from html import escape

import pytest
from huggingface_hub import ModelCard as HubModelCard
from markdown_it import MarkdownIt

from hf_mlo.hub.card_usage import UsageSnippet
from hf_mlo.hub.model_card import DatasetScores, ModelCard
from tests.helpers.mock_hub import extract_snippet

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def render_card(text):
    usage = UsageSnippet(location=text, prefix=text)
    scores = [DatasetScores(text, {text: 1.0}, {text: text})]
    fields = {"languages": [text, text], "data": text, "objectives": [text], "settings": {"optim": text}}
    return HubModelCard(ModelCard(text, text, 1, usage, scores=scores, **fields).render())


@pytest.mark.parametrize(
    "text",
    [
        "<b>m*x*_[a](b)",
        "a|b",
        "`a` ``b``",
        "_a_ ~~b~~ &amp; \\* #",
        "1. a",
        "- a",
        "---",
        "a\n---\n```\n# b",
        "![a](b)",
    ],
)
def test_card_escapes_user_text_everywhere(text):
    card, placeholder_card = render_card(text), render_card("PLAIN")
    escaped_text = escape(text.replace("\n", " "), quote=False)
    html, placeholder_html = (
        MARKDOWN.render(variant.text.replace(extract_snippet(variant), "")) for variant in (card, placeholder_card)
    )
    assert html == placeholder_html.replace("PLAIN", escaped_text)
    assert card.data.model_name == card.data.eval_results[0].dataset_name == text


def test_snippet_quotes_location_and_prefix():
    text = "\"a\\n'\n```\n"
    (code,) = (token.content for token in MARKDOWN.parse(render_card(text).text) if token.type == "fence")
    assert [node.value for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant)].count(text) == 2
