"""The test file as data, and as text."""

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
    """An expression of the draft's names and of `options`."""
    framework: str = ""
    """The framework whose tensors it takes. It is empty for NumPy."""
    module: str = ""
    """What it needs imported, apart from the modules that have nicknames."""
    is_trusted: bool = False
    """It is no guess, so where the operator disagrees with it, that is a fault."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Its own names for the operator's options."""


@dataclass(frozen=True)
class Draft:
    function: TestedFunction
    names: Sequence[str]
    wrapper: str = ""
    """An expression of `names` and `options`, if the function is not called as it is."""
    constructor: str = ""
    """The positional arguments of a module's class."""
    reference: Reference | None = None
    cases: dict[str, Example] = field(default_factory=dict)
    dtype: str = "float64"
    domain: dict[str, Any] = field(default_factory=dict)
    chosen: dict[str, list[str]] = field(default_factory=dict)
    """For each test, the cases that it runs."""
    failing: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each test, the cases that fail it, with the reason."""
    known: dict[str, str] = field(default_factory=dict)
    """The findings of the sweep, by name."""
    remarks: list[str] = field(default_factory=list)
    """What was left out or guessed, and why. Each is printed, and is a comment in the file."""

    @property
    def title(self) -> str:
        """It tells this draft's trials from those of the others."""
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

    def text(self) -> str:
        """With no test chosen the file has all three, so that they can be tried."""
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
