"""Find the C++ compiler, and say how to install what is missing."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from opvet.findings import UsageError
from opvet.toolchain.cache import digest, stamp_of

COMPILER_VARIABLE = "OPVET_CXX"

TOOLS = ("as", "ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold", "specs")
"""The programs that a compiler driver looks up by name, without reporting where it found them."""
HEADER_SEARCH = re.compile(
    r'(?ms)^(?:clang -cc1 version|ignoring \w+ directory|#include "\.\.\." search)'
    r".*?^End of search list\.\n"
)
"""This matches the header search path, as the preprocessor prints it with `-v`."""

# These variables change a build's output, but no tool reports them.
_UNREPORTED_VARIABLES = ("LD_RUN_PATH", "SOURCE_DATE_EPOCH")
_TEMPORARY_NAME = re.compile(r"(?<=/)(cc|null-)\w{6}\b(?!/)")

# What each package manager calls the things that opvet can use.
_PACKAGES = {
    "apt-get install -y": {"g++": "g++", "clang": "clang", "lld": "lld", "gtest": "libgmock-dev"},
    "dnf install -y": {"g++": "gcc-c++", "clang": "clang", "lld": "lld", "gtest": "gmock-devel"},
    "yum install -y": {"g++": "gcc-c++", "clang": "clang", "lld": "lld", "gtest": "gmock-devel"},
    "pacman -S": {"g++": "gcc", "clang": "clang", "lld": "lld", "gtest": "gtest"},
}


@dataclass(frozen=True)
class Compiler:
    """A compiler as it was when it was found, with the environment of that moment."""

    path: str
    version: str
    identity: str
    """This changes with the programs that the driver runs, and with the arguments that it adds."""
    has_lld: bool
    environment: frozenset[tuple[str, str]] = field(compare=False, repr=False)

    def header_search(self, language: str) -> str:
        """Return the search path as `-v` prints it, or "" if there is no standard library."""
        return _header_search(self, language, self.environment)

    @property
    def search_path(self) -> list[str]:
        folders = re.findall(r"(?m)^ (/.*)", self.header_search("c++"))
        return [os.path.realpath(folder) for folder in folders]

    @property
    def is_clang(self) -> bool:
        return "clang" in self.version

    @property
    def has_gtest(self) -> bool:
        return any(Path(folder, "gtest/gtest.h").exists() for folder in self.search_path)


def find_compiler(*, gtest: bool = False) -> Compiler:
    """Prefer clang++ to g++, since its precompiled headers load several times faster."""
    chosen = os.environ.get(COMPILER_VARIABLE)
    paths = filter(None, map(shutil.which, [chosen] if chosen else ["clang++", "g++", "c++"]))
    compiler = next(filter(None, map(_probe, paths)), None)
    if compiler is None and chosen:
        raise UsageError(f"{COMPILER_VARIABLE} is {chosen!r}, which is no working C++ compiler.")
    if compiler is None:
        raise UsageError(f"No C++ compiler was found. Run: {install_command(missing_tools())}")
    if gtest and not compiler.has_gtest:
        raise UsageError(f"GoogleTest was not found. Run: {install_command(['gtest'])}")
    return compiler


def all_compilers() -> Iterator[Compiler]:
    """Yield the compilers to try. g++ is first, since OpenMP and `_Float16` come with it."""
    gcc = None if os.environ.get(COMPILER_VARIABLE) else shutil.which("g++")
    if first := gcc and _probe(gcc):
        yield first
    if (usual := find_compiler()) != first:
        yield usual


def missing_tools() -> list[str]:
    programs = {"g++": "g++", "clang": "clang++", "lld": "ld.lld"}
    found = {name: shutil.which(program) for name, program in programs.items()}
    compilers = [_probe(path) for path in (found["g++"], found["clang"]) if path]
    has_gtest = any(compiler and compiler.has_gtest for compiler in compilers)
    return [name for name, is_found in {**found, "gtest": has_gtest}.items() if not is_found]


def install_command(tools: list[str]) -> str:
    managers = (each for each in _PACKAGES if shutil.which(each.split()[0]))
    manager = next(managers, next(iter(_PACKAGES)))
    sudo = "sudo " if os.geteuid() else ""
    refresh = f"{sudo}apt-get update && " if manager.startswith("apt") else ""
    return f"{refresh}{sudo}{manager} {' '.join(_PACKAGES[manager][tool] for tool in tools)}"


def environment() -> dict[str, str]:
    """Return the environment for a tool whose messages are parsed, and so must be in English."""
    return {**os.environ, "LC_ALL": "C"}


def _probe(program: str) -> Compiler | None:
    """Identify a compiler, or return None if it does not work.

    The answer is not cached, since a variable, a file or a wrapper script may change it.
    """
    path, variables = str(Path(program).absolute()), environment()
    plan = _ask([path, "-###", "-x", "c++", os.devnull], variables)
    if not (version := re.search(r"(?m)^.*(?:gcc|clang) version .*", plan)):
        return None
    tools = {name: found for name in TOOLS if (found := shutil.which(name))}
    identity = digest(
        _TEMPORARY_NAME.sub("", plan),
        # The modification time and size are the same in every container of one image.
        [(found, stamp_of(found)[1:3]) for found in (path, *tools.values())],
        [variables.get(name) for name in _UNREPORTED_VARIABLES],
    )
    snapshot = frozenset(variables.items())
    compiler = Compiler(path, version[0].strip(), identity, "ld.lld" in tools, snapshot)
    return compiler if compiler.header_search("c++") else None


@lru_cache(32)
def _header_search(compiler: Compiler, language: str, variables: frozenset[tuple[str, str]]) -> str:
    header = "cstddef" if language == "c++" else "stddef.h"
    command = [compiler.path, "-E", "-Wp,-v", "-x", language, "-include", header, os.devnull]
    return "".join(HEADER_SEARCH.findall(_ask(command, dict(variables))))


def _ask(command: list[str], variables: Mapping[str, str]) -> str:
    """Return what a compiler prints to its standard error, or "" if it fails."""
    try:
        done = subprocess.run(
            command, capture_output=True, check=True, cwd="/", env={**variables, "TMPDIR": "/tmp"}
        )
    except (OSError, subprocess.CalledProcessError):
        return ""
    return os.fsdecode(done.stderr)
