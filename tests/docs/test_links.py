"""Links in the manual, and mentions of its pages elsewhere, lead to files and headings."""

import re

import pytest
from docs.walk import FENCE, PAGES, ROOT

README = ROOT / "README.md"


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(target, page):
    path, _, anchor = target.partition("#")
    file = page.parent / path if path else page
    return file.exists() and (not anchor or anchor in anchors(file))


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_to_files_and_headings(page):
    targets = re.findall(r"\]\(([\w./#-]+)\)", prose(page))
    assert [target for target in targets if not leads_somewhere(target, page)] == []


def test_the_readme_links_to_every_page():
    readme = README.read_text()
    names = [str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")]
    assert [name for name in names if f"({name}" not in readme] == []


def test_the_pages_that_comments_and_messages_name_exist():
    suffixes = (".py", ".c", ".cpp", ".h", ".toml", ".jinja", ".yml")
    folders = [ROOT / name for name in ("src", "tests", "examples", "benchmarks")]
    files = [file for folder in folders for file in folder.rglob("*") if file.suffix in suffixes]
    named = {
        (file.name, target)
        for file in files
        for target in re.findall(r"docs/[\w/.-]+\.md(?:#[\w-]+)?", file.read_text(errors="replace"))
    }
    assert named
    assert sorted(pair for pair in named if not leads_somewhere(pair[1], README)) == []


def test_the_files_of_this_repository_that_the_manual_names_exist():
    own = r"(?<![\w/-])(?:benchmarks|examples|src/opvet|tests/pinned)/[\w/.*-]*\w"
    named = {path for page in PAGES for path in re.findall(own, page.read_text())}
    assert named
    assert sorted(path for path in named if not any(ROOT.glob(path))) == []


def test_the_source_files_that_the_architecture_names_exist():
    named = re.findall(r"`([\w/]+\.(?:py|h|cpp))`", prose(ROOT / "docs" / "architecture.md"))
    paths = [
        str(file)
        for folder in ("src", "tests", "benchmarks")
        for file in (ROOT / folder).rglob("*")
    ]
    missing = {name for name in named if not any(path.endswith(f"/{name}") for path in paths)}
    assert named
    assert missing == set()
