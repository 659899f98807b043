"""The Markdown pages of the docs, and their Python examples."""

import re

from tests.helpers.runs import REPOSITORY_ROOT

PAGES = [
    REPOSITORY_ROOT / "README.md",
    REPOSITORY_ROOT / "CHANGELOG.md",
    *sorted((REPOSITORY_ROOT / "docs").glob("*.md")),
]


def read_python_examples(page):
    return re.findall(
        r"^```python\n(.*?)^```", (REPOSITORY_ROOT / "docs" / page).read_text(encoding="utf-8"), re.M | re.S
    )
