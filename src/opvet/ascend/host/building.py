"""The compiler commands for host code."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opvet.ascend.host.headers import INCLUDE, vendor_headers
from opvet.ascend.host.sources import HostSources
from opvet.toolchain.cache import store
from opvet.toolchain.compiler import Compiler
from opvet.toolchain.lexer import line_marker
from opvet.toolchain.sources import SourceFile
from opvet.toolchain.steps import Step, compile_source, precompile, support_object

SUPPORT = Path(__file__).with_name("support")

# g++ accepts a constant container with no initialiser as a member, and clang 14 does not.
_BARE_CONSTANT = re.compile(r"(?m)^([ \t]*const std::(?:unordered_)?(?:map|set)<[^;(){}=]*> \w+);")


@dataclass(frozen=True)
class HostSteps:
    """How the host code of one operator is compiled. It is never optimised, to build quickly."""

    compiler: Compiler
    sources: HostSources
    defines: Sequence[str] = ()
    """Each is a whole flag."""

    def compile(self, source: Path, *more: str, prelude: str = "prelude.h") -> Step:
        folders = [*self.sources.folders, vendor_headers()]
        flags = [*self._flags, *self.defines, *more, *(f"-I{folder}" for folder in folders)]
        if self.compiler.is_clang:
            for file in self.sources.read([source]).values():
                flags += _repairing(file)
        return compile_source(self.compiler, source, flags, self._precompiled(prelude))

    def support(self, name: str, prelude: str = "prelude.h") -> Step:
        """One of opvet's own sources, which all operators share."""
        header = self._precompiled(prelude)
        return compile_source(self.compiler, SUPPORT / name, self._flags, header)

    @cached_property
    def objects(self) -> list[Step]:
        return [self.compile(source) for source in self.sources.files]

    @cached_property
    def server(self) -> list[Step]:
        """What makes a program of the objects. It also holds the kernel's template arguments."""
        steps = [self.support("server.cpp"), support_object(self.compiler, "events.cpp")]
        header = self.sources.key_header
        if header and header not in self.sources.read(self.sources.files):
            steps.append(self.compile(header))
        return steps

    def _precompiled(self, prelude: str) -> Step:
        return precompile(self.compiler, SUPPORT / prelude, self._flags)

    @cached_property
    def _flags(self) -> list[str]:
        # Host code is written for g++, which lets these pass.
        lenient = ("-Wno-everything", "-fno-strict-return")
        return ["-std=c++17", "-w", f"-I{INCLUDE}", *(lenient if self.compiler.is_clang else ())]


def _repairing(file: SourceFile) -> list[str]:
    """The flags that have clang read a mended copy of a file, if it needs one."""
    mended, count = _BARE_CONSTANT.subn(r"\1{};", file.code)
    if not count:
        return []
    copy = store(Path(file.path).name, (line_marker(file.path, 1) + mended).encode("latin-1"))
    return ["-Xclang", "-remap-file", "-Xclang", f"{file.path};{copy}"]
