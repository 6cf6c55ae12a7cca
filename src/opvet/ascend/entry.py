"""A kernel's entry function, as far as its source shows it, and the program that launches it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opvet.ascend.building import SUPPORT, Recipe, generated_tiling
from opvet.ascend.chips import Chip
from opvet.ascend.layout import include_tree, operator_of, repository_of
from opvet.ascend.messages import build_verdict
from opvet.ascend.source import kernel_signatures, with_includes
from opvet.findings import Mismatch, UsageError
from opvet.toolchain.build import build
from opvet.toolchain.compiler import find_compiler
from opvet.toolchain.steps import link, support_object

_NAMED_TILING = re.compile(r"(?:REGISTER_TILING_DEFAULT|GET_TILING_DATA_WITH_STRUCT)\(\s*([\w:]+)")


@dataclass(frozen=True)
class Entry:
    source: Path
    function: str
    """With its template arguments."""
    parameters: list[str]
    chip: Chip
    folders: list[Path]
    defines: list[str]
    forced: list[Path]
    tiling: str | None

    def program(self, fields: Sequence[str]) -> Path:
        """The launcher for calls that set these tiling fields."""
        if fields and not self.tiling:
            raise UsageError(
                f"{self.source.name} does not show which struct holds its tiling data. "
                "Name it: Kernel(..., tiling_struct='MyTilingData')."
            )
        settings = [
            f"-DOPVET_ENTRY={self.function}",
            f"-DOPVET_ENTRY_FIELDS={' '.join(f'OPVET_FIELD({name})' for name in fields)}",
            *([f"-DOPVET_ENTRY_TILING={self.tiling}"] if self.tiling else []),
        ]
        compiler, defines = find_compiler(), [*self.defines, *settings]
        recipe = Recipe(compiler, self.chip, "kernel_prelude.h", self.folders, defines, self.forced)
        launcher = recipe.compile(SUPPORT / "launcher.cpp", "-include", str(self.source))
        events = support_object(compiler, "events.cpp")
        inputs = [launcher, events, *recipe.model, "-Wl,--wrap=main", "-ldl"]
        step = link(compiler, self.source.name, inputs)
        built = build([step])[step]
        if built.path:
            return built.path
        for name in fields:
            if re.search(rf"launcher\.cpp.*no member named '{re.escape(name)}'", built.log):
                raise UsageError(f"{self.tiling} has no field {name!r}.")
        verdict = build_verdict(built.log)
        if isinstance(verdict, Mismatch):
            raise UsageError(f"{self.function} of {self.source.name} does not build:\n{verdict}")
        raise verdict


def find_entry(
    source: Path,
    function: str,
    chip: Chip,
    includes: Sequence[Path],
    defines: Sequence[str],
    tiling: str | None,
) -> Entry:
    operator = operator_of(source)
    folders = [*includes, *(include_tree(operator, repository_of(source)) if operator else ())]
    files = with_includes(source, folders)
    code = "".join(files.values())
    signatures = kernel_signatures(code)
    name = re.fullmatch(r"(?:\w+::)*(\w+)(<[\w\s:,<>-]*>)?", function)
    if not name or name[1] not in signatures:
        known = ", ".join(signatures) or "none"
        raise UsageError(f"{source.name} defines no __global__ {function!r}. It has: {known}.")
    forced = generated_tiling(operator, files)
    named = _NAMED_TILING.findall(re.sub(r"(?m)^\s*#\s*define(.*\\\r?\n)*.*", "", code))
    declared = set(re.findall(r"\bstruct\s+(\w*Tiling\w*)\s*\{", code))
    only = ["OpvetTiling"] if forced else list(declared) * (len(declared) == 1)
    last = re.search(rf"\b{name[1]}\s*\([^;{{}}]*?([\w:]+)\s+\w+\s*\)\s*\{{", code)
    by_value = (
        [last[1]] if last and re.search(rf"\bstruct\s+{last[1].split(':')[-1]}\b", code) else []
    )
    tiling = tiling or next(iter(by_value + named + only), None)
    flags = [f"-D{each}" for each in defines]
    if tiling and not forced and "REGISTER_TILING_DEFAULT" not in code:
        flags.append(f"-DOpvetTiling={tiling}")  # What GET_TILING_DATA declares.
    return Entry(source, function, signatures[name[1]], chip, folders, flags, forced, tiling)
