"""Launch an Ascend C kernel from Python, on the model of the chip."""

import itertools
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from opvet.ascend.chips import DEFAULT_SOC, chip_named
from opvet.ascend.entry import find_entry
from opvet.ascend.launcher import Access, Allocation, Launch, Launcher
from opvet.ascend.messages import verdict_of
from opvet.compare.precision import Array
from opvet.findings import UsageError
from opvet.native.arguments import Buffer, launched, returned
from opvet.native.binding import Named
from opvet.native.inspection import unwritten
from opvet.process.program import time_limit

# These stand for the words of allocations, until those are numbered.
_BUFFER, _WORKSPACE = "buffer", "workspace"


class Kernel:
    """A `__global__` function of an Ascend C source file, such as "add" or "add<0>".

    Call it with `In`, `Out` and `InOut` for its tensors, and numbers for its scalars. The
    workspace and the tiling data that follow them are supplied. It returns the outputs, or raises
    `Mismatch` if the kernel breaks a rule of the hardware.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        function: str,
        *,
        includes: Sequence[str | PathLike[str]] = (),
        defines: Mapping[str, object] | None = None,
        soc: str = DEFAULT_SOC,
        tiling_struct: str | None = None,
        timeout: float = 10,
    ) -> None:
        __tracebackhide__ = True
        if not Path(path).is_file():
            raise UsageError(f"{path} is not a file. Give the kernel's .cpp file.")
        self._timeout = time_limit(timeout)
        folders, macros = build_options(includes, defines)
        source, chip = Path(path).resolve(), chip_named(soc)
        self._entry = find_entry(source, function, chip, folders, macros, tiling_struct)
        self.__name__, self.path = function, source
        self._programs: dict[tuple[str, ...], Path] = {}

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Launch the kernel and return its outputs. The keywords are those of `launch`."""
        __tracebackhide__ = True
        return returned(self.launch(arguments, **options))

    def __repr__(self) -> str:
        return f"Kernel({str(self.path)!r}, {self.__name__!r})"

    def launch(
        self,
        arguments: Sequence[Any],
        *,
        blocks: int = 1,
        tiling: Mapping[str, Any] | None = None,
        tiling_key: int = 0,
        workspace: int = 64 << 20,
    ) -> list[Array]:
        """Launch the kernel, and return its outputs as a list.

        `tiling` sets the fields of the tiling data by name, and `workspace` is the size of the user
        workspace in bytes.
        """
        __tracebackhide__ = True
        counts = {"blocks": (blocks, 1), "tiling_key": (tiling_key, 0), "workspace": (workspace, 0)}
        for name, (value, least) in counts.items():
            if not (isinstance(value, Integral) and value >= least):
                raise UsageError(f"{name} cannot be {value!r}.")
        fields = dict(sorted(_fields(tiling or {})))
        supplied = self._supplied(len(arguments), bool(fields))
        grid = Launch(blocks, tiling_key, [], supplied, list(fields.values()))
        launch = partial(self._launch, grid, tuple(fields), workspace)
        return launched(
            f"{self.path.name}:{self.__name__}", self._entry.parameters, arguments, launch
        )

    def _launch(
        self, grid: Launch, fields: tuple[str, ...], workspace: int, arguments: Sequence[Any]
    ) -> list[Array]:
        """Add the arguments to `grid`, which holds only the later parameters, and launch it."""
        __tracebackhide__ = True
        named = [
            Named(each, at, each.name or self._entry.parameters[at])
            for at, each in enumerate(arguments)
            if isinstance(each, Buffer)
        ]
        allocations = list(map(_allocation, named))
        if _WORKSPACE in grid.words:
            size = self._entry.chip.system_workspace_bytes + max(workspace, 1)
            allocations.append(Allocation.workspace(self._entry.parameters[len(arguments)], size))
        numbers = (f"@{number}" for number in itertools.count())
        words = [*(self._word(at, each) for at, each in enumerate(arguments)), *grid.words]
        words = [next(numbers) if each in (_BUFFER, _WORKSPACE) else each for each in words]
        if fields not in self._programs:
            self._programs[fields] = self._entry.program(fields)
        with closing(Launcher(self._programs[fields], self.__name__, self._timeout)) as launcher:
            done = launcher.launch(replace(grid, allocations=allocations, words=words))
        gaps = [unwritten(self.__name__, named[at], each) for at, each in done.unwritten.items()]
        if findings := done.findings or gaps[:1]:
            raise verdict_of(findings)
        sys.stdout.write(done.printed)
        return list(done.results.values())

    def _supplied(self, given: int, has_tiling: bool) -> list[str]:
        """Return the launcher's words for the workspace and the tiling data."""
        parameters = self._entry.parameters
        rest = parameters[given:]
        words = ["tiling"] if rest and (has_tiling or "tiling" in rest[-1].lower()) else []
        if len(rest) > len(words) and re.search(r"(?i)work|^ws$", rest[0]):
            words.insert(0, _WORKSPACE)
        if given + len(words) != len(parameters) or (has_tiling and not words):
            raise UsageError(
                f"{self.__name__}({', '.join(parameters)}) was given {given} arguments. "
                "Give all but the workspace and the tiling data, which goes in tiling=."
            )
        return words

    def _word(self, position: int, argument: Any) -> str:
        name = self._entry.parameters[position]
        if isinstance(argument, Buffer):
            return _BUFFER
        if isinstance(argument, Real | np.generic):
            return _numbers(name, argument)
        if argument is not None:
            raise UsageError(
                f"Argument {position} ({name}) of {self.__name__} is a {type(argument).__name__}. "
                "Wrap arrays in In, Out or InOut."
            )
        return "null"


def build_options(
    includes: Sequence[str | PathLike[str]], defines: Mapping[str, object] | None
) -> tuple[list[Path], list[str]]:
    """Return the user's header folders as absolute paths, and their macros as NAME=VALUE."""
    if isinstance(includes, str | PathLike) or not isinstance(defines or {}, Mapping):
        raise UsageError("includes takes a list of folders, and defines a dict.")
    macros = [f"{name}={value}" for name, value in (defines or {}).items()]
    return [Path(each).resolve() for each in includes], macros


def _allocation(named: Named) -> Allocation:
    buffer = named.buffer
    access = Access.UPDATE if buffer.is_output else Access.READ
    if buffer.values is None:
        access = Access.WRITE
    return Allocation(named.name, access, buffer.shape, buffer.dtype, buffer.values)


def _fields(tiling: Mapping[str, Any], prefix: str = "") -> list[tuple[str, str]]:
    """Flatten the tiling data into dotted names and their numbers as text."""
    if not isinstance(tiling, Mapping):
        raise UsageError(f"tiling takes a dict of field names and numbers, not {tiling!r}.")
    found = []
    for name, value in tiling.items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise UsageError(f"{name!r} is no name of a tiling field.")
        if isinstance(value, Mapping):
            found += _fields(value, f"{prefix}{name}.")
        else:
            found.append((prefix + name, _numbers(name, value)))
    return found


def _numbers(name: str, values: Any) -> str:
    flat = np.asarray(values, object).ravel()
    try:
        return ",".join(str(int(x)) if isinstance(x, Integral) else float(x).hex() for x in flat)
    except (TypeError, ValueError):
        raise UsageError(f"{name} takes a number, or a list of them, not {values!r}.") from None
