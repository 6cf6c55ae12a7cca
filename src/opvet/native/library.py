"""Build a kernel's source file into a shared library."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opvet.files import CPP_SOURCES
from opvet.findings import Finding, Mismatch, UsageError
from opvet.native.sanitizer import WITHOUT_SANITIZER, has_own_memory
from opvet.toolchain.build import build
from opvet.toolchain.compiler import Compiler, all_compilers
from opvet.toolchain.diagnostics import first_errors
from opvet.toolchain.inputs import words_in
from opvet.toolchain.sources import with_includes
from opvet.toolchain.steps import Step, compile_source, link

SOURCE_SUFFIXES = (".c", *CPP_SOURCES)

_LINKER_FLAG = re.compile(r"-[lL]|-Wl,|[^-].*\.(a|o|so[.\d]*)$")
_PATH_FLAG = re.compile(
    r"(-[BIL]|-isystem|-iquote|-idirafter|-include|-imacros|--?specs=)(?!-)(.*)"
)
_OPENMP = re.compile(r"(?i)pragma\W+omp|omp\.h")


class CompileError(Mismatch, UsageError):
    """The kernel does not compile, which may be the fault of its source or of the flags."""


@dataclass(frozen=True)
class Builds:
    """Each list has the unoptimised build first and the optimised one last.

    Some code has only the optimised build, such as C's bare `inline` and a few intrinsics.
    """

    plain: list[Path]
    sanitized: list[Path]
    """These have AddressSanitizer. There are none if the source has no memory of its own."""
    compiler: Compiler | None


def builds_of(source: Path, flags: Sequence[str]) -> Builds:
    """Build a source file with the first compiler that accepts it."""
    logs, words = [], _anchored(flags)
    for compiler in all_compilers():
        plain, log = _libraries(compiler, source, words, sanitized=False)
        if plain and (WITHOUT_SANITIZER in words or not has_own_memory(plain[0])):
            return Builds(plain, [], compiler)
        if plain:
            sanitized, log = _libraries(compiler, source, words, sanitized=True)
            if sanitized:
                return Builds(plain, sanitized, compiler)
            raise UsageError(
                f"{source.name} does not build with AddressSanitizer:\n{first_errors(log)}\n"
                f'To leave its own arrays unchecked, pass flags=["{WITHOUT_SANITIZER}"].'
            )
        logs.append(log)
    message = f"{source.name} does not build:\n{first_errors(logs[0])}"
    raise CompileError(Finding("compile-error", message))


def _libraries(
    compiler: Compiler, source: Path, flags: Sequence[str], *, sanitized: bool
) -> tuple[list[Path], str]:
    """Return the libraries that build, and the compiler's messages for the optimised one."""
    steps = [_step(compiler, source, [level, *flags], sanitized) for level in ("-O0", "-O2")]
    built = build(steps)
    return [path for step in steps if (path := built[step].path)], built[steps[-1]].log


def _anchored(flags: Sequence[str]) -> list[str]:
    """Builds run in a folder of their own, so paths are made absolute and joined to their flags."""
    words: list[str] = []
    for flag in map(str, flags):
        if words and (match := _PATH_FLAG.fullmatch(words[-1])) and not match[2]:
            flag = words.pop() + flag
        if flag.startswith("@") and Path(flag[1:]).is_file():
            words += _anchored(words_in(os.fsdecode(Path(flag[1:]).read_bytes())))
        elif (match := _PATH_FLAG.fullmatch(flag)) and match[2]:
            words.append(match[1] + str(Path(match[2]).absolute()))
        elif flag[:1] != "-" and Path(flag).is_file():
            words.append(str(Path(flag).absolute()))
        else:
            words.append(flag)
    return words


def _step(compiler: Compiler, source: Path, flags: Sequence[str], sanitized: bool) -> Step:
    # clang's OpenMP library is a package of its own, so it is asked for only where it is used.
    openmp = ["-fopenmp"] if not compiler.is_clang or _uses_openmp(source, flags) else []
    standard = [] if source.suffix == ".c" else ["-std=gnu++17"]
    # Without fused multiply-adds, every level of optimisation gives the same bits.
    ours = ["-g2", "-march=native", "-ffp-contract=off", "-fstack-protector-strong"]
    linking = [flag for flag in flags if _LINKER_FLAG.match(flag)]
    compiling = [flag for flag in flags if flag not in linking]
    found_at = [f"-Wl,-rpath,{flag[2:]}" for flag in linking if flag.startswith("-L")]
    # -Bsymbolic keeps a function named `step` or `round` from losing to the C library's.
    strict = ["-Wl,-Bsymbolic", "-Wl,--as-needed"]
    # The compiler may therefore also inline the functions that are not static.
    ours.append("-fno-semantic-interposition")
    if sanitized:  # The worker supplies the sanitizer's symbols.
        ours.append("-fsanitize=address")
    else:
        strict.append("-Wl,-z,defs")
    code = compile_source(compiler, source, [*standard, *ours, *openmp, *compiling])
    return link(compiler, source.name, [*strict, code, *linking, *found_at, *openmp], shared=True)


def _uses_openmp(source: Path, flags: Sequence[str]) -> bool:
    files = with_includes(source, [flag[2:] for flag in flags if flag.startswith("-I")])
    return any(_OPENMP.search(file.code) for file in files.values())
