"""The test file as data, and as text."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from opvet.catalog.entry import MODULES, names_in
from opvet.scaffold.examples import Example
from opvet.scaffold.function import TestedFunction


@dataclass(frozen=True)
class Draft:
    function: TestedFunction
    names: Sequence[str]
    operator: str
    """An expression of `names` and `options`, as the reference is."""
    reference: str | None = None
    cases: dict[str, Example] = field(default_factory=dict)
    dtype: str = "float64"
    domain: dict[str, Any] = field(default_factory=dict)
    chosen: dict[str, list[str]] = field(default_factory=dict)
    """For each test, the cases that it runs."""
    disputed: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each test, the cases that fail it, with the reason."""
    remarks: list[str] = field(default_factory=list)
    """What was left out or guessed, and why. Each is printed, and is a comment in the file."""

    def remarking(self, *remarks: str) -> "Draft":
        return replace(self, remarks=[*self.remarks, *remarks])

    def text(self) -> str:
        """With no test chosen the file has all three, so that they can be tried."""
        framework, body = self.function.framework, [self.operator, self.reference or "None"]
        imports = {f"import {framework}", "import numpy as np", "import pytest"}
        if self.function.path in self.operator:
            imports.add(f"import {self.function.module}")
        for source, modules in zip(body, (MODULES[framework], MODULES["ref"]), strict=True):
            used = names_in(source)
            imports |= {
                f"import {module} as {alias}" if module != alias else f"import {module}"
                for alias, module in modules.items()
                if alias in used
            }
        return _template().render(
            vars(self),
            imports=sorted(imports),
            parameters=", ".join(self.names),
            makers="".join(map(str, self.cases.values())),
            domain=re.sub(r"\binf\b", "np.inf", repr(self.domain)).replace("'", '"'),
            in_place=self.function.name.endswith("_"),
        )

    def loaded(self) -> dict[str, Any]:
        scope: dict[str, Any] = {"__name__": "draft"}
        exec(compile(self.text(), "<draft>", "exec"), scope)
        return scope


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters["quoted"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment.from_string(Path(__file__).with_name("test.py.jinja").read_text("utf-8"))
