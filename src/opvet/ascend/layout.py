"""Find kernel tests, and all that CANN's repositories would build each of them with."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from opvet.ascend.chips import DEFAULT_SOC, Chip, chip_named, known_chip
from opvet.ascend.cmake import Declared, declared_cases
from opvet.ascend.source import SUFFIXES, code_of, has_cases, kernel_signatures, with_includes
from opvet.files import cache_folder, shown
from opvet.findings import UsageError
from opvet.toolchain.cache import digest

TO_ROOT = "../../../.."
"""From the folder in which CANN's repositories run their tests."""

_TESTS = Path("tests/ut/op_kernel")
# ops-nn gives every operator in its foreach folder this one tiling header.
_FOREACH_TILING = Path("foreach/foreach_abs") / _TESTS / "foreach_abs_tiling_def.h"
_NEWEST_ONLY = re.compile(r"/arch35/|_apt\.\w+$")


@dataclass(frozen=True)
class KernelTest:
    file: Path
    chip: Chip
    kernels: list[Path]
    """Compiled apart from the test, like the helpers."""
    helpers: list[Path]
    folders: list[Path]
    defines: list[str]
    tiling_header: Path | None
    operator: Path | None
    root: Path
    """The repository, or failing that the nearest folder that holds all of the above."""
    code: dict[Path, str]


def is_kernel_test(path: Path) -> bool:
    if path.suffix not in SUFFIXES:
        return False
    code = "".join(with_includes(path.resolve()).values())
    return has_cases(code) and bool(re.search(r"tikicpulib\.h|ICPU_RUN_KF", code))


def tests_in(folder: Path, soc: str) -> list[Path]:
    """A folder's kernel tests. Those kept for the newest architecture wait for its `--soc`."""
    newest = chip_named(soc or DEFAULT_SOC).is_newest
    return [
        path
        for path in _sources_under(folder)
        if (newest or not _NEWEST_ONLY.search(f"/{path.relative_to(folder)}"))
        and is_kernel_test(path)
    ]


def find_tests(paths: Sequence[str], soc: str) -> tuple[list[Path], list[Path]]:
    """The test files among and under `paths`, and the other sources that are named."""
    tests: list[Path] = []
    others: list[Path] = []
    for path in map(Path, paths):
        if not path.exists():
            raise UsageError(f"{path} does not exist. Give a gtest file, or an operator's folder.")
        if path.is_dir():
            if not (found := tests_in(path, soc)):
                raise UsageError(f"{path} holds no gtest file that includes tikicpulib.h.")
            tests += found
        elif path.suffix not in SUFFIXES:
            raise UsageError(f"{path} is not a C++ file. Give a gtest file, such as test_add.cpp.")
        else:
            is_test = has_cases("".join(with_includes(path.resolve()).values()))
            (tests if is_test else others).append(path)
    if not tests:
        raise UsageError(f"No case found in {', '.join(paths)}. Give the kernel's gtest file too.")
    unique = dict.fromkeys(each.resolve() for each in tests)
    return list(unique), [each.resolve() for each in others]


def describe(
    file: Path, soc: str, includes: Sequence[str], defines: Sequence[str], extra: Sequence[Path]
) -> KernelTest:
    operator, repository = operator_of(file), repository_of(file)
    home = operator / _TESTS if operator and file.is_relative_to(operator / _TESTS) else file.parent
    root = repository or operator or file.parent
    cases = declared_cases(home / "CMakeLists.txt", f"{TO_ROOT}/{home.relative_to(root)}")
    chip, declared = _chip_and_defines(cases, soc)
    given = [Path(each).resolve() for each in includes]
    shared = [repository / _TESTS, repository / "tests/ut/common"] if repository else []
    folders = [*given, home, *shared, *(include_tree(operator, repository) if operator else ())]
    code = with_includes(file, [*given, home, *shared])
    beside = (each.with_suffix(".cpp") for each in code if each.suffix == ".h")
    helpers = [each for each in beside if each.parent in (*given, *shared) and each.is_file()]
    helpers = [
        each for each in helpers if each not in code and not kernel_signatures(code_of(each))
    ]
    included = with_includes(file, folders)
    kernels = [each for each in extra if each not in included]
    # A test that includes its kernel may still declare another build of it.
    declares = re.search(r"\b__global__\b[^;{}]*;", code[file])
    if not extra and (declares or not any(map(kernel_signatures, included.values()))):
        kernels = _kernels_of(file, operator, chip, given, "".join(code.values()))
    tiling = _tiling_header(home, operator, repository)
    flags = [*declared, *(f"-D{each}" for each in defines)]
    return KernelTest(file, chip, kernels, helpers, folders, flags, tiling, operator, root, code)


def operator_of(file: Path) -> Path | None:
    return next((each for each in file.parents[:5] if _is_operator(each)), None)


def repository_of(file: Path) -> Path | None:
    outer = (operator_of(file) or file).parents
    return next((each for each in outer if (each / _TESTS / "data_utils.h").is_file()), None)


@cache
def include_tree(operator: Path, repository: Path | None) -> list[Path]:
    """CANN copies each `op_kernel` folder into one tree, so kernels include `../other_op/x.h`.

    Here that tree is made of links. Its real, empty folders are where such names start from.
    """
    near = operator.parent.glob("*/op_kernel")
    links = {**_kernel_folders(repository), **{each.parent.name: each for each in sorted(near)}}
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
def _kernel_folders(repository: Path | None) -> dict[str, Path]:
    patterns = ("*/*/*/op_kernel", "*/*/op_kernel") if repository else ()
    found = (each for pattern in patterns for each in sorted((repository or Path()).glob(pattern)))
    return {each.parent.name: each for each in found if each.parent.name != "ut"}


def _is_operator(folder: Path) -> bool:
    return folder.name != "ut" and (folder / "op_kernel").is_dir()


def _sources_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        skipped = ("op_host", "op_api", "op_graph", "third_party", "build")
        folders[:] = sorted(each for each in folders if each[0] != "." and each not in skipped)
        if Path(parent).name != "op_kernel" or not _is_operator(Path(parent).parent):
            yield from (Path(parent, name) for name in sorted(names))
        else:  # The kernels themselves, which are many, unless a test lies among them.
            yield from (Path(parent, name) for name in sorted(names) if "test" in name)


def _chip_and_defines(cases: list[Declared], soc: str) -> tuple[Chip, list[str]]:
    """Without `--soc`, a test that is declared for other chips alone runs on the first of them."""
    wanted = chip_named(soc or DEFAULT_SOC)
    declared = [(known_chip(name), each) for each in cases for name in each.socs]
    known = [(chip, each.defines) for chip, each in declared if chip]
    for chip, defines in known:
        if chip.architecture == wanted.architecture:
            return wanted, defines
    if known and not soc:
        return known[0]
    return wanted, next((each.defines for each in cases), [])


def _kernels_of(
    file: Path, operator: Path | None, chip: Chip, given: Sequence[Path], test: str
) -> list[Path]:
    """For each entry function that the test names, the likeliest file that defines it."""
    own = [operator / "op_kernel", *sorted(operator.glob("op_kernel/arch*"))] if operator else []
    sources = [
        each
        for folder in (*given, file.parent, *own)
        for each in sorted(folder.glob("*"))
        if each.suffix in SUFFIXES and each.is_file()
    ]
    names = file.stem.removeprefix("test_"), operator and operator.name

    def rank(source: Path) -> tuple[bool, ...]:
        elsewhere = bool(_NEWEST_ONLY.search(str(source))) != chip.is_newest
        return elsewhere, *(source.stem != name for name in names)

    chosen: dict[str, Path] = {}
    for source in sorted(sources, key=rank):
        code = code_of(source)
        for name in () if has_cases(code) else kernel_signatures(code):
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
    if repository and operator.parent.name == "foreach":
        names.append(repository / _FOREACH_TILING)
    return next((each for each in names if each.is_file()), None)
