"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/checks.md", "docs/locate.md", "docs/quickstart.zh.md"]
)
def test_the_examples_run_and_call_opvet(page):
    source = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S))
    assert "opvet.check" in source or "opvet.locate" in source
    exec(compile(source, page, "exec"), {})


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
