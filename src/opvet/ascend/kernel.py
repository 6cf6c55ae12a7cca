"""`Kernel`: an Ascend C kernel, launched from Python on the host model."""

import math
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from opvet.ascend.chips import DEFAULT_SOC, chip_named
from opvet.ascend.entry import find_entry
from opvet.ascend.messages import model_findings, verdict_of
from opvet.compare.precision import Array
from opvet.findings import REMARKS, UsageError
from opvet.native.arguments import Buffer, launched, returned
from opvet.native.binding import Named
from opvet.native.inspection import unwritten
from opvet.process.cleanup import scratch_folder
from opvet.process.program import Program, time_limit
from opvet.toolchain.events import death, read_events

# GetUserWorkspace skips this much.
_SYSTEM_WORKSPACE_BYTES = 16 << 20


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
        if isinstance(includes, str | PathLike) or not isinstance(defines or {}, Mapping):
            raise UsageError("includes takes a list of folders, and defines a dict.")
        folders = [Path(each).resolve() for each in includes]
        macros = [f"{name}={value}" for name, value in (defines or {}).items()]
        source, chip = Path(path).resolve(), chip_named(soc)
        self._entry = find_entry(source, function, chip, folders, macros, tiling_struct)
        self.__name__, self.path = function, source
        self._programs: dict[tuple[str, ...], Path] = {}

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """`options` are those of `launch`."""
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
        """`tiling` sets fields by name, and `workspace` is the user's part of it, in bytes."""
        __tracebackhide__ = True
        counts = {"blocks": (blocks, 1), "tiling_key": (tiling_key, 0), "workspace": (workspace, 0)}
        for name, (value, least) in counts.items():
            if not (isinstance(value, Integral) and value >= least):
                raise UsageError(f"{name} cannot be {value!r}.")
        fields = dict(sorted(_fields(tiling or {})))
        supplied = self._supplied(len(arguments), bool(fields), workspace)
        launch = partial(self._launch, [str(blocks), str(tiling_key)], supplied, fields)
        return launched(
            f"{self.path.name}:{self.__name__}", self._entry.parameters, arguments, launch
        )

    def _launch(
        self, grid: list[str], supplied: list[str], fields: dict[str, str], arguments: Sequence[Any]
    ) -> list[Array]:
        __tracebackhide__ = True
        named = [
            Named(each, at, each.name or self._entry.parameters[at])
            for at, each in enumerate(arguments)
            if isinstance(each, Buffer)
        ]
        words = [self._word(at, each) for at, each in enumerate(arguments)]
        if tuple(fields) not in self._programs:
            self._programs[tuple(fields)] = self._entry.program(list(fields))
        command = [str(self._programs[tuple(fields)]), *grid, *words, *supplied, *fields.values()]
        with scratch_folder() as folder:
            for each in named:
                if each.buffer.values is not None:
                    values = np.ascontiguousarray(each.buffer.values, each.buffer.dtype)
                    values.tofile(folder / str(each.position))
            self._run(command, folder)
            return [self._output(each, folder) for each in named if each.buffer.is_output]

    def _supplied(self, given: int, has_tiling: bool, workspace: int) -> list[str]:
        """The words for the last parameters, which CANN would fill."""
        parameters = self._entry.parameters
        rest = parameters[given:]
        words = ["tiling"] if rest and (has_tiling or "tiling" in rest[-1].lower()) else []
        if len(rest) > len(words) and re.search(r"(?i)work|^ws$", rest[0]):
            words.insert(0, f"W:{_SYSTEM_WORKSPACE_BYTES + max(workspace, 1)}:1:{rest[0]}")
        if given + len(words) != len(parameters) or (has_tiling and not words):
            raise UsageError(
                f"{self.__name__}({', '.join(parameters)}) was given {given} arguments. "
                "Give all but the workspace and the tiling data, which goes in tiling=."
            )
        return words

    def _word(self, position: int, argument: Any) -> str:
        name = self._entry.parameters[position]
        if isinstance(argument, Buffer):
            size, role = argument.dtype.itemsize, "O" if argument.is_output else "I"
            return f"{role}:{math.prod(argument.shape) * size}:{size}:{argument.name or name}"
        if isinstance(argument, Real | np.generic):
            return _numbers(name, argument)
        if argument is not None:
            raise UsageError(
                f"Argument {position} ({name}) of {self.__name__} is a {type(argument).__name__}. "
                "Wrap arrays in In, Out or InOut."
            )
        return "null"

    def _run(self, command: list[str], folder: Path) -> None:
        __tracebackhide__ = True
        with closing(Program(command, os.environ, folder)) as program:
            program.receive(self._timeout)
            status, events = program.end(), read_events(program.take_events())
            printed = program.take_output()
        if refusal := next((each.fields[0] for each in events if each.name == "usage"), None):
            raise UsageError(f"{self.__name__}: {refusal}")
        findings = [each for each in model_findings(events) if each.kind not in REMARKS]
        if status or not any(each.name == "done" for each in events):
            findings.append(death(events, status, program.exceeded, printed))
        if findings:
            raise verdict_of(findings)
        sys.stdout.write(printed)

    def _output(self, named: Named, folder: Path) -> Array:
        __tracebackhide__ = True
        dtype, path = named.buffer.dtype, folder / str(named.position)
        written = np.fromfile(path.with_suffix(".written"), np.uint8)
        if not written.all():
            places = np.flatnonzero(~written.reshape(-1, dtype.itemsize).all(axis=1))
            raise verdict_of([unwritten(self.__name__, named, places)])
        return np.fromfile(path, np.uint8).view(dtype).reshape(named.buffer.shape)


def _fields(tiling: Mapping[str, Any], prefix: str = "") -> list[tuple[str, str]]:
    """Nested mappings are nested structs."""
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
