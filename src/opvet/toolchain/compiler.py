"""Find the C++ compiler, and say how to install what is missing."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from opvet.findings import UsageError

COMPILER_VARIABLE = "OPVET_CXX"

# What each package manager calls the things that opvet can use.
_PACKAGES = {
    "apt-get install -y": {"g++": "g++", "clang": "clang", "lld": "lld", "gtest": "libgmock-dev"},
    "dnf install -y": {"g++": "gcc-c++", "clang": "clang", "lld": "lld", "gtest": "gmock-devel"},
    "yum install -y": {"g++": "gcc-c++", "clang": "clang", "lld": "lld", "gtest": "gmock-devel"},
    "pacman -S": {"g++": "gcc", "clang": "clang", "lld": "lld", "gtest": "gtest"},
}


@dataclass(frozen=True)
class Compiler:
    path: str
    version: str
    identity: str
    """Changes whenever the compiler, or where it looks for headers, does."""
    search_path: tuple[str, ...]
    has_lld: bool

    @property
    def is_clang(self) -> bool:
        return "clang" in self.version

    @property
    def has_gtest(self) -> bool:
        return any(Path(folder, "gtest/gtest.h").exists() for folder in self.search_path)


def find_compiler(*, gtest: bool = False) -> Compiler:
    """clang++ if it works, since its precompiled headers load several times faster; else g++."""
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
    """Those to try in turn: g++ first, since OpenMP and `_Float16` come with it."""
    usual, gcc = find_compiler(), shutil.which("g++")
    first = _probe(gcc) if gcc and not os.environ.get(COMPILER_VARIABLE) else None
    yield from dict.fromkeys(filter(None, (first, usual)))


def missing_tools() -> list[str]:
    programs = {"g++": "g++", "clang": "clang++", "lld": "ld.lld"}
    found = {name: shutil.which(program) for name, program in programs.items()}
    compilers = [_probe(path) for path in (found["g++"], found["clang"]) if path]
    has_gtest = any(compiler and compiler.has_gtest for compiler in compilers)
    return [name for name, path in found.items() if not path] + ["gtest"] * (not has_gtest)


def install_command(tools: list[str]) -> str:
    managers = (each for each in _PACKAGES if shutil.which(each.split()[0]))
    manager = next(managers, next(iter(_PACKAGES)))
    sudo = "sudo " * (os.geteuid() != 0)
    refresh = f"{sudo}apt-get update && " * manager.startswith("apt")
    return f"{refresh}{sudo}{manager} {' '.join(_PACKAGES[manager][tool] for tool in tools)}"


def environment() -> dict[str, str]:
    """Diagnostics are parsed, so they must not be translated."""
    return {**os.environ, "LC_ALL": "C"}


@cache
def _probe(path: str) -> Compiler | None:
    command = [path, "-E", "-v", "-x", "c++", "-include", "cstddef", os.devnull]
    done = subprocess.run(command, capture_output=True, cwd="/", env=environment())
    said = os.fsdecode(done.stderr)
    version = re.search(r"^.*(?:gcc|clang) version .*", said, re.M)
    folders = re.search(r"<\.\.\.> search starts here:\n(.*?)End of search", said, re.S)
    if done.returncode or not version or not folders:
        return None
    search_path = tuple(os.path.realpath(line.strip()) for line in folders[1].splitlines())
    stat = Path(path).stat()
    identity = f"{path} {stat.st_size} {stat.st_mtime_ns} {version[0]} {search_path}"
    return Compiler(path, version[0].strip(), identity, search_path, bool(shutil.which("ld.lld")))
