"""A draft holds the test file as data, and renders it as text."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from opvet.catalog.entry import MODULES, names_in
from opvet.scaffold.examples import Example
from opvet.scaffold.function import TestedFunction


@dataclass(frozen=True)
class Reference:
    text: str
    """This expression calls the reference with the draft's argument names and `options`."""
    framework: str = ""
    """The reference takes tensors of this framework, or NumPy arrays if this is empty."""
    module: str = ""
    """The file must import this module, besides those with aliases such as `np`."""
    is_trusted: bool = False
    """A trusted reference was not guessed, so the operator fails if the two disagree."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """This maps the operator's names of options to the reference's."""


@dataclass(frozen=True)
class Draft:
    function: TestedFunction
    names: Sequence[str]
    wrapper: str = ""
    """If set, this expression of `names` and `options` is tested in place of a direct call."""
    constructor: str = ""
    """A module's class is called with these positional arguments."""
    reference: Reference | None = None
    cases: dict[str, Example] = field(default_factory=dict)
    dtype: str = "float64"
    domain: dict[str, Any] = field(default_factory=dict)
    chosen: dict[str, list[str]] = field(default_factory=dict)
    """This maps each test to the cases that it runs."""
    failing: dict[str, dict[str, str]] = field(default_factory=dict)
    """This maps each test to the cases that fail it, each with the reason."""
    fatal: dict[str, dict[str, str]] = field(default_factory=dict)
    """This maps each test to the cases on which it crashes or hangs, each with the reason."""
    known: dict[str, str] = field(default_factory=dict)
    """This maps the name of each finding of the sweep to its message."""
    remarks: list[str] = field(default_factory=list)
    """Each remark says what was left out or guessed. It is printed, and becomes a comment."""

    @property
    def title(self) -> str:
        """The title distinguishes this draft's trials from those of other drafts."""
        return f"{self.wrapper or self.function.path}({self.constructor}) in {self.dtype}"

    def with_remarks(self, *remarks: str) -> "Draft":
        return replace(self, remarks=[*self.remarks, *remarks])

    def imports(self) -> list[str]:
        function, reference = self.function, self.reference or Reference("None")
        modules = {function.framework, function.module, reference.framework, reference.module}
        lines = {"import numpy as np", *(f"import {each}" for each in modules if each)}
        for source, where in (self.wrapper or "None", function.framework), (reference.text, "ref"):
            lines |= {
                f"import {module} as {alias}" if module != alias else f"import {module}"
                for alias, module in MODULES[where].items()
                if alias in names_in(source)
            }
        return sorted(lines)

    def warnings(self) -> list[str]:
        """List what the user must look into. The file shows these in its marks, not as comments."""
        lines = [
            f"test_{test} is marked as {mark} on {name}: {reason}"
            for mark, tests in (("failing", self.failing), ("fatal", self.fatal))
            for test, failures in tests.items()
            for name, reason in failures.items()
        ]
        lines += [f"test_edges lists {name} as known: {why}" for name, why in self.known.items()]
        if not self.reference:
            lines.append("No reference was found, so values are unchecked until you write one.")
        return lines

    def text(self) -> str:
        """Render the file. Until tests are chosen it has all three, so that they can be tried."""
        return template("test.py.jinja").render(
            vars(self),
            imports=sorted([*self.imports(), "import pytest"]),
            parameters=", ".join(self.names),
            makers="".join(map(str, self.cases.values())),
            domain=re.sub(r"\binf\b", "np.inf", repr(self.domain)).replace("'", '"'),
            in_place=self.function.name.endswith("_"),
        )

    def loaded(self) -> dict[str, Any]:
        return run_source(self.text())


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters["quoted"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment.from_string(Path(__file__).with_name(name).read_text("utf-8"))


def run_source(text: str) -> dict[str, Any]:
    """Run a test file's text, and return the names that it defines."""
    scope: dict[str, Any] = {"__name__": "draft"}
    exec(compile(text, "<draft>", "exec"), scope)
    return scope
