"""Find a kernel's entry function in its source, and build the program that launches it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opvet.ascend.building import SUPPORT, KernelSteps
from opvet.ascend.chips import Chip
from opvet.ascend.generated import generated_tiling
from opvet.ascend.layout import include_tree, kernel_signatures, operator_of, repository_of
from opvet.ascend.messages import build_verdict
from opvet.findings import Mismatch, UsageError
from opvet.toolchain.build import build
from opvet.toolchain.compiler import find_compiler
from opvet.toolchain.diagnostics import read_errors
from opvet.toolchain.sources import with_includes
from opvet.toolchain.steps import Step, link, support_object

PRELUDE = "kernel_prelude.h"

_ENTRY = SUPPORT / "entry.cpp"
_NAMED_TILING = re.compile(r"(?:REGISTER_TILING_DEFAULT|GET_TILING_DATA_WITH_STRUCT)\(\s*([\w:]+)")


@dataclass(frozen=True)
class EntryFunction:
    """A `__global__` function, and the settings with which its source is compiled."""

    source: Path
    function: str
    """The name includes any template arguments."""
    parameters: list[str]
    chip: Chip
    folders: list[Path]
    defines: list[str]
    forced: list[Path]
    tiling: str | None

    def program(self, fields: Sequence[str]) -> Path:
        """Build the launcher for calls that set these tiling fields, and return its path."""
        if fields and not self.tiling:
            raise UsageError(
                f"{self.source.name} does not show which struct holds its tiling data. "
                "Name it: Kernel(..., tiling_struct='MyTilingData')."
            )
        settings = [
            f"-DOPVET_ENTRY_FIELDS={' '.join(f'OPVET_FIELD({name})' for name in fields)}",
            *([f"-DOPVET_ENTRY_TILING={self.tiling}"] if self.tiling else []),
        ]
        defines = [*self.defines, *settings]
        steps = KernelSteps(find_compiler(), self.chip, PRELUDE, self.folders, defines, self.forced)
        step = launcher_program(steps, self.source, self.function)
        built = build([step])[step]
        if built.path:
            return built.path
        # g++ places a name that came from a flag on the command line, which is no file.
        ours = (x for x in read_errors(built.log) if x.position.file in ("", str(_ENTRY)))
        lacking = {error.name.rpartition("::")[2] for error in ours if error.lacks == "name"}
        if unknown := [name for name in fields if lacking.intersection(name.split("."))]:
            raise UsageError(f"{self.tiling} has no field {unknown[0]!r}.")
        verdict = build_verdict(built.log)
        if isinstance(verdict, Mismatch):
            raise UsageError(f"{self.function} of {self.source.name} does not build:\n{verdict}")
        raise verdict


def launcher_program(steps: KernelSteps, source: Path, function: str) -> Step:
    """Return the step that links a `Launcher`'s program. `function` may have template arguments."""
    entry = steps.compile(_ENTRY, f"-DOPVET_ENTRY={function}", kernel=source)
    inputs = [entry, *launcher_parts(steps), "-Wl,--wrap=main", "-ldl"]
    return link(steps.compiler, source.name, inputs)


def launcher_parts(steps: KernelSteps) -> list[str | Step]:
    """Return the linker's inputs that the launchers of all kernels share."""
    plain = replace(steps, folders=[], defines=[], forced=[])
    events = support_object(steps.compiler, "events.cpp")
    return [plain.compile(SUPPORT / "launcher.cpp"), events, *steps.model]


def find_entry(
    source: Path,
    function: str,
    chip: Chip,
    includes: Sequence[Path],
    defines: Sequence[str],
    tiling: str | None,
) -> EntryFunction:
    operator = operator_of(source)
    folders = [*includes, *(include_tree(operator, repository_of(source)) if operator else ())]
    files = with_includes(source, folders).values()
    code, signatures = "".join(file.bare_code for file in files), kernel_signatures(files)
    name = re.fullmatch(r"(?:\w+::)*(\w+)(<[\w\s:,<>-]*>)?", function)
    if not name or name[1] not in signatures:
        known = ", ".join(signatures) or "none"
        raise UsageError(f"{source.name} defines no __global__ {function!r}. It has: {known}.")
    forced = generated_tiling(operator, chip, code)
    tiling = tiling or _tiling_struct(code, name[1], is_generated=bool(forced))
    flags = [f"-D{each}" for each in defines]
    if tiling and not forced and "REGISTER_TILING_DEFAULT" not in code:
        flags.append(f"-DOpvetTiling={tiling}")  # GET_TILING_DATA declares this type.
    return EntryFunction(
        source, function, signatures[name[1]], chip, folders, flags, forced, tiling
    )


def _tiling_struct(code: str, function: str, is_generated: bool) -> str | None:
    """Return the struct that the function takes or the kernel names, or else the only one."""
    last = re.search(rf"\b{function}\s*\([^;{{}}]*?([\w:]+)\s+\w+\s*\)\s*\{{", code)
    if last and re.search(rf"\bstruct\s+{last[1].split(':')[-1]}\b", code):
        return last[1]
    if named := _NAMED_TILING.search(re.sub(r"(?m)^\s*#\s*define(.*\\\n)*.*", "", code)):
        return named[1]
    if is_generated:
        return "OpvetTiling"
    declared = set(re.findall(r"\bstruct\s+(\w*Tiling\w*)\s*\{", code))
    return declared.pop() if len(declared) == 1 else None
