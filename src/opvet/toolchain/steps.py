"""Describe compiler commands as data, for `build.py` to run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from opvet.toolchain.compiler import Compiler

SUPPORT = Path(__file__).with_name("support")

_CLANG_PRECOMPILING = ("-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp")


@dataclass(frozen=True)
class Step:
    """One command. Its paths are absolute, and a step among its arguments stands for its output."""

    compiler: Compiler
    suffix: Literal[".gch", ".pcm", ".o", ".so", ".exe"]
    title: str
    arguments: tuple["str | Step", ...]
    source: Path | None = None

    @property
    def needs(self) -> list["Step"]:
        return [each for each in self.arguments if isinstance(each, Step)]


def language_of(source: Path) -> str:
    return "c" if source.suffix == ".c" else "c++"


def precompile(compiler: Compiler, header: Path, flags: Sequence[str]) -> Step:
    """Precompile a header. Its users must be compiled with the same flags, apart from -I and -D."""
    quick = _CLANG_PRECOMPILING if compiler.is_clang else ()
    arguments = (*_common(compiler), *flags, *quick, "-x", "c++-header", str(header))
    return Step(compiler, ".gch", header.name, arguments, header)


def compile_source(
    compiler: Compiler, source: Path, flags: Sequence[str], header: Step | None = None
) -> Step:
    """Compile C or C++, according to the file's suffix."""
    # The cache has checked the header's inputs by content; clang would object to their times.
    trusting = ("-Xclang", "-fno-validate-pch") if compiler.is_clang else ("-Winvalid-pch",)
    first: tuple[str | Step, ...] = ("-include", header, *trusting) if header else ()
    arguments = (*_common(compiler), *first, *flags, "-c", "-x", language_of(source), str(source))
    return Step(compiler, ".o", source.name, arguments, source)


def link(
    compiler: Compiler, title: str, inputs: Sequence[str | Step], *, shared: bool = False
) -> Step:
    """Link a program or shared library from objects, libraries and flags, in the given order."""
    linker = ("-fuse-ld=lld",) if compiler.has_lld else ()
    kind = ("-shared",) if shared else ()
    return Step(compiler, ".so" if shared else ".exe", title, (*linker, *kind, *inputs, "-pthread"))


def support_object(compiler: Compiler, name: str) -> Step:
    """Compile one of opvet's own sources: `events.cpp` or `gtest_main.cpp`."""
    return compile_source(compiler, SUPPORT / name, ["-std=c++17", "-O1"])


def _common(compiler: Compiler) -> tuple[str, ...]:
    """Return the flags that every compilation gets.

    A finding needs only line tables. They are in DWARF 4, since older versions of addr2line misread
    clang's DWARF 5.
    """
    # g++ would otherwise report the target of a linked system header, and not the link.
    own = ("-gline-tables-only",) if compiler.is_clang else ("-g1", "-fno-canonical-system-headers")
    return "-gdwarf-4", *own, "-fPIC", "-pipe", "-fdiagnostics-color=never", f"-I{SUPPORT}"
