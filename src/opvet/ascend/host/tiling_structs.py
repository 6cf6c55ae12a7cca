"""Find the struct that holds an operator's tiling data, and declare it for the kernel."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from opvet.ascend.api import library_structs
from opvet.ascend.host.building import HostSteps
from opvet.ascend.host.debug_info import compiled_struct
from opvet.ascend.host.definition import Described
from opvet.ascend.host.structs import Struct, declared_struct
from opvet.toolchain.build import build
from opvet.toolchain.cache import store
from opvet.toolchain.sources import SourceFile

_DEFAULT_STRUCT = re.compile(r"\bREGISTER_TILING_DEFAULT\s*\(\s*([\w:]+)")
_PROBE = "opvet_probe"


class TilingStructs:
    """An operator's tiling structs, which macros declare on the host or both sides share."""

    def __init__(
        self, steps: HostSteps, operator: str, registered: Mapping[str, Described]
    ) -> None:
        self._steps, self._operator = steps, operator
        is_own = re.compile(rf"{operator}(_\d+\w*)?").fullmatch
        self._declared = {x: declared_struct(each) for x, each in registered.items() if is_own(x)}
        self._layouts: dict[str, Struct | None] = {x.name: x for x in self._declared.values()}

    def declared_for(self, key: int) -> Struct | None:
        return self._declared.get(f"{self._operator}_{key}") or self._declared.get(self._operator)

    def kernel_header(self, key: int, selected: str) -> list[Path]:
        """Return the header that gives the kernel its struct for this key, if it needs one.

        `selected` is the plain struct that the key's template arguments name.
        """
        if chosen := self.declared_for(key):
            lines = ["#include <cstdint>", *self._declarations]
            if not self._kernel_default:
                lines.append(f"#define OpvetTiling {chosen.name}")
        elif selected:
            read = f"GET_TILING_DATA_WITH_STRUCT({selected}, name, address)"
            lines = [f"#define GET_TILING_DATA(name, address) {read}"]
        else:
            return []
        return [store("generated_tiling.h", "\n".join([*lines, ""]).encode())]

    def layout(self, name: str) -> Struct | None:
        """Return the layout of the named struct, or by default of the one that the kernel reads."""
        name = name or self._kernel_default
        if name and name not in self._layouts:
            self._layouts[name] = self._plain_struct(name)
        return self._layouts.get(name)

    @cached_property
    def _declarations(self) -> list[str]:
        kernel = self._steps.sources.kernel_files
        structs = {x.name: x for outer in self._declared.values() for x in outer.with_nested()}
        own = (x for x in structs.values() if x.members and x.name not in library_structs())
        return [struct.declaration for struct in own if not _defining(struct.name, kernel)]

    @cached_property
    def _kernel_default(self) -> str:
        """The struct that the kernel registers, ignoring any that only another chip has."""
        files = self._steps.sources.kernel_files
        named = [x for file in files.values() for x in _DEFAULT_STRUCT.findall(file.bare_code)]
        present = (
            x for x in named if not self._declared or _defining(x.rpartition("::")[2], files)
        )
        return next(present, "")

    def _plain_struct(self, name: str) -> Struct | None:
        sources, unqualified = self._steps.sources, name.partition("<")[0].rpartition("::")[2]
        for path in _defining(unqualified, sources.read(sources.files)):
            probe = store("probe.cpp", os.fsencode(f'#include "{path}"\n{name} {_PROBE};\n'))
            step = self._steps.compile(probe, "-g")
            if compiled := build([step])[step].path:
                return compiled_struct(compiled, _PROBE)
        return None


def _defining(struct: str, files: Mapping[Path, SourceFile]) -> list[Path]:
    defines = re.compile(rf"\b(struct|class)\b[^;{{}}]*\b{re.escape(struct)}\s*[{{:]").search
    # The pattern is slow on a large kernel, and most files do not hold the name at all.
    return [path for path, x in files.items() if struct in x.bare_code and defines(x.bare_code)]
