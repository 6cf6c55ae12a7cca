"""Make the compiler commands for host code."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opvet.ascend.host.headers import INCLUDE, header_flags
from opvet.ascend.host.messages import host_build_verdict
from opvet.ascend.host.sources import HostSources
from opvet.findings import Mismatch
from opvet.toolchain.cache import store
from opvet.toolchain.compiler import Compiler, all_compilers
from opvet.toolchain.lexer import line_marker
from opvet.toolchain.sources import SourceFile, with_includes
from opvet.toolchain.steps import Step, compile_source, precompile, support_object

SUPPORT = Path(__file__).with_name("support")

# g++ accepts a constant container with no initialiser as a member, and clang 14 does not.
_BARE_CONSTANT = re.compile(r"(?m)^([ \t]*const std::(?:unordered_)?(?:map|set)<[^;(){}=]*> \w+);")


@dataclass(frozen=True)
class HostSteps:
    """The settings with which the host code of one operator is compiled."""

    compiler: Compiler
    sources: HostSources
    defines: Sequence[str] = ()
    """The macros, each as a whole `-D` flag."""

    def compile(self, source: Path, *more: str) -> Step:
        flags = [*self.defines, *more]
        return compile_host_code(self.compiler, source, self.sources.folders, flags)

    def support(self, name: str) -> Step:
        """Return the step for one of opvet's own sources, which all operators share."""
        return compile_host_code(self.compiler, SUPPORT / name)

    @cached_property
    def objects(self) -> list[Step]:
        return [self.compile(source) for source in self.sources.files]

    @cached_property
    def server(self) -> list[Step]:
        """The objects that turn host code into a server, with the kernel's template arguments."""
        steps = [self.support("server.cpp"), support_object(self.compiler, "events.cpp")]
        header = self.sources.key_header
        if header and header not in self.sources.read(self.sources.files):
            steps.append(self.compile(header))
        return steps


def compile_host_code(
    compiler: Compiler,
    source: Path,
    folders: Sequence[Path] = (),
    flags: Sequence[str] = (),
    prelude: str = "prelude.h",
) -> Step:
    """Return a step that compiles without optimisation, with `support/{prelude}` precompiled."""
    # Host code is written for g++, which lets these pass.
    lenient = ("-Wno-everything", "-fno-strict-return") if compiler.is_clang else ()
    common = ["-std=c++17", "-w", "-fno-access-control", f"-I{INCLUDE}", *lenient]
    own = [*flags, *(f"-I{folder}" for folder in folders), *header_flags()]
    own += remapping_flags(compiler, with_includes(source, folders).values())
    header = precompile(compiler, SUPPORT / prelude, common)
    return compile_source(compiler, source, [*common, *own], header)


def second_compiler(first: Compiler, log: str) -> Compiler | None:
    """Return g++ if it may accept what another compiler rejected, since CANN is written for it."""
    is_doubtful = isinstance(host_build_verdict(log), Mismatch) and "file not found" not in log
    other = next(all_compilers()) if is_doubtful else first
    return None if other == first else other


def remapping_flags(compiler: Compiler, files: Iterable[SourceFile]) -> list[str]:
    """Return the flags that make clang read a patched copy of each file that needs one."""
    flags = []
    for file in files if compiler.is_clang else ():
        patched, count = _BARE_CONSTANT.subn(r"\1{};", file.code)
        if count:
            code = (line_marker(file.path, 1) + patched).encode("latin-1")
            copy = store(Path(file.path).name, code)
            flags += ["-Xclang", "-remap-file", "-Xclang", f"{file.path};{copy}"]
    return flags
