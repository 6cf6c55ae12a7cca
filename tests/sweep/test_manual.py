"""The examples of the pages on sweeps and the catalogue run."""

import re
from pathlib import Path

import opvet
from opvet.catalog.entry import as_tensor, example_arrays, read_entries

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


def test_the_examples_of_sweeps_run(capsys):
    exec("\n".join(blocks("sweep.md", "python")), {})
    assert "inputs tried" in capsys.readouterr().out


def test_the_example_of_an_entry_is_right():
    Path("own.toml").write_text(blocks("catalog.md", "toml")[0])
    ((name, entry),) = read_entries(Path("own.toml")).items()
    example = [as_tensor(each, "torch") for each in example_arrays(entry)]
    fn, ref = entry.function(name, "torch"), entry.function(name, "ref")
    assert opvet.check(fn, *example, ref=ref, domain=entry.domain).tried > 50
