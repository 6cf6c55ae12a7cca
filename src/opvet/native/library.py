"""Build a kernel's source file into a shared library."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from opvet.findings import Finding, Mismatch, UsageError
from opvet.toolchain.build import build, first_errors
from opvet.toolchain.cache import digest
from opvet.toolchain.compiler import Compiler, all_compilers
from opvet.toolchain.steps import Step, compile_source, link

SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx")

_LINKER_FLAG = re.compile(r"-[lL]|-Wl,|[^-].*\.(a|o|so[.\d]*)$")
_PATH_FLAG = re.compile(r"(-[IL])(.+)")
_BEFORE_PATH = ("-I", "-L", "-isystem", "-iquote", "-include")


class BuildError(Mismatch, UsageError):
    """The kernel does not compile, through its own fault or that of the flags."""


def libraries_of(source: Path, flags: Sequence[str]) -> list[Path]:
    """A plain and an optimised build, by the first compiler that takes the source.

    Some code has only the second: C's bare `inline`, and a few intrinsics.
    """
    logs = []
    for compiler in all_compilers():
        steps = [_step(compiler, source, [level, *_anchored(flags)]) for level in ("-O0", "-O2")]
        built = build(steps)
        if libraries := [path for step in steps if (path := built[step].path)]:
            return libraries
        logs.append(built[steps[-1]].log)
    message = f"{source.name} does not build:\n{first_errors(logs[0])}"
    raise BuildError(Finding("compile-error", message))


def _anchored(flags: Sequence[str]) -> list[str]:
    """Builds run in a folder of their own, so paths are made absolute and joined to -I and -L."""
    words: list[str] = []
    for flag in map(str, flags):
        if words and words[-1] in _BEFORE_PATH[:2]:
            flag = words.pop() + flag
        if match := _PATH_FLAG.fullmatch(flag):
            flag = match[1] + str(Path(match[2]).resolve())
        elif (words and words[-1] in _BEFORE_PATH) or (flag[:1] != "-" and Path(flag).is_file()):
            flag = str(Path(flag).resolve())
        words.append(flag)
    return words


def _step(compiler: Compiler, source: Path, flags: Sequence[str]) -> Step:
    # clang's OpenMP library is a package of its own, so it is asked for only where it is used.
    threaded = not compiler.is_clang or re.search(rb"pragma\s+omp|omp\.h", source.read_bytes())
    openmp = ["-fopenmp"] if threaded else []
    standard = [] if source.suffix == ".c" else ["-std=gnu++17"]
    # Without fused multiply-adds, every level of optimisation gives the same bits.
    ours = ["-g2", "-march=native", f"-DOPVET_PROCESSOR={_processor()}", "-ffp-contract=off"]
    ours += ["-fstack-protector-strong"]
    linking = [flag for flag in flags if _LINKER_FLAG.match(flag)]
    compiling = [flag for flag in flags if flag not in linking]
    found_at = [f"-Wl,-rpath,{flag[2:]}" for flag in linking if flag.startswith("-L")]
    # -Bsymbolic keeps a function named `step` or `round` from losing to the C library's.
    strict = ["-Wl,-z,defs", "-Wl,-Bsymbolic", "-Wl,--as-needed"]
    code = compile_source(compiler, source, [*standard, *ours, *openmp, *compiling])
    return link(compiler, source.name, [*strict, code, *linking, *found_at, *openmp], shared=True)


@cache
def _processor() -> str:
    """Machines may share a cache folder, and code for one processor may crash on another."""
    features = re.search(r"^(flags|Features).*", Path("/proc/cpuinfo").read_text(), re.M)
    return digest(features and features[0])
