"""Find kernel tests, and the sources and settings with which CANN's repositories build them."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from opvet.ascend.chips import DEFAULT_SOC, Chip, chip_named, known_chip
from opvet.ascend.cmake import declared_cases, forced_suffixes
from opvet.files import CPP_SOURCES, cache_folder, files_under, shown
from opvet.findings import UsageError
from opvet.toolchain.cache import digest
from opvet.toolchain.sources import SourceFile, read_source, with_includes

SUFFIXES = (*CPP_SOURCES, ".asc")
TO_ROOT = "../../../.."
"""The way up from the folder in which CANN's repositories run their tests."""

_TESTS = Path("tests/ut/op_kernel")
# ops-nn gives every operator in its foreach folder this one tiling header.
_FOREACH_TILING = Path("foreach/foreach_abs") / _TESTS / "foreach_abs_tiling_def.h"
_KERNEL = re.compile(r"\b__global__\b[^;{}]*?\bvoid\s+(\w+)\s*\(([^;{}]*)\)\s*\{")
_MAKES_A_TILING_CONTEXT = re.compile(r"TilingContext(Para|Faker|Builder)\b")
_NEWEST_ONLY = re.compile(r"/arch35/|_apt\.\w+$")


@dataclass(frozen=True)
class KernelTest:
    """A gtest file, and everything that is needed to build it."""

    file: Path
    chip: Chip
    kernels: list[Path]
    """The kernel sources that the test does not include, and that are compiled separately."""
    helpers: list[Path]
    folders: list[Path]
    defines: list[str]
    tiling_header: Path | None
    operator: Path | None
    root: Path
    """The test's repository, or else its operator's folder, or else its own folder."""
    code: dict[Path, str]


def kernel_signatures(sources: Iterable[SourceFile]) -> dict[str, list[str]]:
    """Return the parameter names of each entry function that these files define."""
    found = (kernel for source in sources for kernel in _KERNEL.findall(source.bare_code))
    return {name: re.findall(r"(\w+)\s*(?:,|$)", listed) for name, listed in found}


def is_kernel_test(path: Path, includes: Sequence[str]) -> bool:
    sources = _test_sources(path, includes)
    launches = any(re.search(r"tikicpulib\.h|ICPU_RUN_KF", source.code) for source in sources)
    return launches and any(source.has_cases for source in sources)


def is_tiling_test(path: Path, includes: Sequence[str]) -> bool:
    """Return whether a file calls an operator's tiling and launches no kernel.

    Only the operator's own files count, since the shared headers name every kind of context.
    """
    operator = operator_of(path.resolve())
    if operator is None or is_kernel_test(path, includes):
        return False
    test, *headers = _test_sources(path, includes)
    own = [test, *(each for each in headers if Path(each.path).is_relative_to(operator))]
    return any(_MAKES_A_TILING_CONTEXT.search(source.bare_code) for source in own)


def find_tests(
    paths: Sequence[str], soc: str, includes: Sequence[str], with_tiling: bool = False
) -> tuple[dict[Path, str], list[Path]]:
    """Return the gtest files, each with any reason to skip it, and the other named sources."""
    tests: dict[Path, str] = {}
    others: list[Path] = []
    for path in map(Path, paths):
        if not path.exists():
            raise UsageError(f"{path} does not exist. Give a gtest file, or an operator's folder.")
        if path.is_dir():
            found = [file for file in files_under(path, SUFFIXES) if has_cases(file, includes)]
            kinds = (is_kernel_test, is_tiling_test) if with_tiling else (is_kernel_test,)
            wanted = {file for file in found if any(kind(file, includes) for kind in kinds)}
            if not wanted:
                raise UsageError(
                    f"{path} holds no gtest file that includes tikicpulib.h, and no program that "
                    "launches a kernel."
                )
            for file in found:
                if tests.get(file.resolve()) != "":  # Another path may have asked for it.
                    tests[file.resolve()] = _why_skipped(file, path, soc, file in wanted)
        elif path.suffix not in SUFFIXES:
            raise UsageError(f"{path} is not a C++ file. Give a gtest file, such as test_add.cpp.")
        elif has_cases(path, includes):
            tests[path.resolve()] = ""
        else:
            others.append(path.resolve())
    if not tests:
        raise UsageError(
            f"No case found in {', '.join(paths)}. Give the kernel's gtest file too, or the file "
            "whose main launches it."
        )
    return tests, others


def describe(
    file: Path, soc: str, includes: Sequence[str], defines: Sequence[str], extra: Sequence[Path]
) -> KernelTest:
    """Collect what a gtest file is built from. `extra` has the kernels that the user named."""
    operator, repository = operator_of(file), repository_of(file)
    home, root = _home_of(file), repository or operator or file.parent
    chip, declared = _chip_and_defines([home, *filter(None, [operator])], root, soc)
    given, folders = [Path(each).resolve() for each in includes], folders_of_test(file, includes)
    code = {path: source.code for path, source in with_includes(file, folders).items()}
    helpers = _helpers(code, [folder for folder in folders if folder != home or folder in given])
    folders += include_tree(operator, repository) if operator else []
    included = with_includes(file, folders)
    kernels = [each for each in extra if each not in included]
    _require_one_definition([*included, *kernels], kernels)
    # A test that includes its kernel may still declare another build of it.
    declares = re.search(r"\b__global__\b[^;{}]*;", included[file].bare_code)
    if not extra and (declares or not kernel_signatures(included.values())):
        # Strings are left out, since a kernel's name in a path is not a call of it.
        named = "".join(read_source(path).bare_code for path in code)
        kernels = _kernels_of(file, operator, chip, given, named)
    tiling = _tiling_header(home, operator, repository)
    flags = [*declared, *(f"-D{each}" for each in defines)]
    return KernelTest(file, chip, kernels, helpers, folders, flags, tiling, operator, root, code)


def is_for_another_chip(source: Path, chip: Chip) -> bool:
    """Whether a source is for the newest chip while `chip` is an older one, or the reverse."""
    return bool(_NEWEST_ONLY.search(str(source))) != chip.is_newest


def operator_of(file: Path) -> Path | None:
    return next((each for each in file.parents[:5] if _is_operator(each)), None)


def repository_of(file: Path) -> Path | None:
    outer = (operator_of(file) or file).parents
    return next((each for each in outer if (each / _TESTS / "data_utils.h").is_file()), None)


@cache
def include_tree(operator: Path, repository: Path | None) -> list[Path]:
    """Return the header folders in which names such as `../other_op/x.h` resolve.

    CANN copies every `op_kernel` folder into one tree. Here that tree is made of links, and
    relative names start from real, empty folders inside it.
    """
    far = _kernel_folders(repository, ("*/*/*", "*/*")) if repository else {}
    links = far | _kernel_folders(operator.parent, ("*",))
    tree = cache_folder("trees") / digest(links)
    if not (tree / "_/_").is_dir():
        tree.mkdir(exist_ok=True)
        for name, target in links.items():
            with suppress(FileExistsError):  # A parallel run is making the same tree.
                (tree / name).symlink_to(target)
        (tree / "_/_").mkdir(parents=True, exist_ok=True)
    common = [repository / "common/inc", tree / "common"] if repository else []
    return [operator / "op_kernel", tree / "_", tree / "_/_", tree, *common]


@cache
def _kernel_folders(top: Path, depths: tuple[str, ...]) -> dict[str, str]:
    """Return each operator's `op_kernel` folder at these depths. Of two, the later one counts.

    A repository has thousands of folders, on which `glob` is several times faster than `pathlib`.
    """
    patterns = (f"{depth}/op_kernel" for depth in depths)
    found = (x for each in patterns for x in sorted(glob.glob(each, root_dir=top)))  # noqa: PTH207
    named = {each.split("/")[-2]: f"{top}/{each}" for each in found}
    return {name: os.path.realpath(path) for name, path in named.items() if name != "ut"}


def _is_operator(folder: Path) -> bool:
    return folder.name != "ut" and any((folder / x).is_dir() for x in ("op_kernel", "op_host"))


def _home_of(test: Path) -> Path:
    operator = operator_of(test)
    return operator / _TESTS if operator and test.is_relative_to(operator / _TESTS) else test.parent


def folders_of_test(test: Path, includes: Sequence[str]) -> list[Path]:
    repository = repository_of(test)
    shared = [repository / _TESTS, repository / "tests/ut/common"] if repository else []
    return [
        *(Path(each).resolve() for each in includes),
        _home_of(test),
        *map(Path.resolve, shared),
    ]


def _test_sources(test: Path, includes: Sequence[str]) -> Collection[SourceFile]:
    return with_includes(test.resolve(), folders_of_test(test.resolve(), includes)).values()


def has_cases(path: Path, includes: Sequence[str]) -> bool:
    return any(source.has_cases for source in _test_sources(path, includes))


def _why_skipped(test: Path, folder: Path, soc: str, is_wanted: bool) -> str:
    if not is_wanted:
        return "It is no kernel test: it does not include tikicpulib.h."
    newest_only = _NEWEST_ONLY.search(f"/{test.relative_to(folder)}")
    if newest_only and not chip_named(soc or DEFAULT_SOC).is_newest:
        return "It is kept for the newest architecture. Run it with --soc 950."
    return ""


def _helpers(read: Collection[Path], shared: Sequence[Path]) -> list[Path]:
    """Return the sources that lie beside the shared headers which a test includes."""
    beside = (x.with_suffix(".cpp") for x in read if x.suffix == ".h" and x.parent in shared)
    apart = [path for path in beside if path.is_file() and path not in read]
    return [path for path in apart if not kernel_signatures([read_source(path)])]


def _require_one_definition(linked: Sequence[Path], named: Sequence[Path]) -> None:
    """Refuse a named file that redefines a kernel, since the linker would take the first."""
    first: dict[str, Path] = {}
    for path in dict.fromkeys(linked):
        for name in kernel_signatures([read_source(path)]):
            if first.setdefault(name, path) != path and path in named:
                both = f"Both {shown(first[name])} and {shown(path)} define {name}"
                raise UsageError(f"{both}, and only the first would be run. Leave one out.")


def _chip_and_defines(homes: Sequence[Path], root: Path, soc: str) -> tuple[Chip, list[str]]:
    """Return the chip to run on, and the defines that the test's CMake file gives for it.

    Without `--soc`, a test that is declared only for other chips runs on the first of them.
    """
    wanted = chip_named(soc or DEFAULT_SOC)
    lists = ((x / "CMakeLists.txt", f"{TO_ROOT}/{x.relative_to(root)}") for x in homes)
    cases = next(filter(None, (declared_cases(*each) for each in lists)), [])
    known = [(chip, flags) for socs, flags in cases for chip in map(known_chip, socs) if chip]
    for chip, defines in known:
        if chip.architecture == wanted.architecture:
            return wanted, defines
    if known and not soc:
        return known[0]
    return wanted, cases[0][1] if cases else []


def _kernels_of(
    file: Path, operator: Path | None, chip: Chip, given: Sequence[Path], test: str
) -> list[Path]:
    """Return the most likely source file for each entry function that the test names."""
    own = [operator / "op_kernel", *sorted(operator.glob("op_kernel/arch*"))] if operator else []
    sources = [
        each
        for folder in (*given, file.parent, *own)
        for each in sorted(folder.glob("*"))
        if each.suffix in SUFFIXES and each.is_file()
    ]
    names = file.stem.removeprefix("test_"), operator and operator.name

    def rank(source: Path) -> tuple[bool, ...]:
        return is_for_another_chip(source, chip), *(source.stem != name for name in names)

    chosen: dict[str, Path] = {}
    for source in sorted(sources, key=rank):
        code = read_source(source)
        for name in () if code.has_cases else kernel_signatures([code]):
            first = chosen.setdefault(name, source) if re.search(rf"\b{name}\b", test) else source
            if first != source and first.parent == source.parent and rank(first) == rank(source):
                raise UsageError(
                    f"Both {shown(first)} and {shown(source)} define {name}. "
                    f"Name the one to test after {shown(file)}."
                )
    return list(dict.fromkeys(chosen.values()))


def _tiling_header(home: Path, operator: Path | None, repository: Path | None) -> Path | None:
    if operator is None:
        return None
    names = [home / f"{operator.name}_tiling_def.h", home / f"{operator.name}_tiling.h"]
    if repository and (forced := forced_suffixes(repository / "cmake/ut.cmake")):
        # A header that the build does not force still has the layout that the test fills in.
        names = [x for x in names if x.name.endswith(forced) or _defines_a_struct(x)]
    if repository and operator.parent.name == "foreach":
        names.append(repository / _FOREACH_TILING)
    return next((each for each in names if each.is_file()), None)


def _defines_a_struct(header: Path) -> bool:
    return header.is_file() and bool(re.search(r"\bstruct\s+\w+\s*\{", read_source(header).code))
