"""Make the temporary folder in which a test runs, with copies of the data that it names."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from opvet.ascend.cmake import named_files
from opvet.ascend.layout import KernelTest
from opvet.ascend.script_server import script_variables
from opvet.files import CPP_SOURCES
from opvet.process.cleanup import scratch_folder
from opvet.toolchain.lexer import string_literals

# CANN's repositories run their tests here, and tests find their data by climbing from it.
_WORKING_FOLDER = "build/tests/ut/op_kernel"
# The root has folders above it, for tests that climb further.
_ROOT = "up/up/up/up/root"
# Linux refuses a file name of more than 255 bytes, even in a test of whether it exists.
_LONGEST_NAME = 250
_NOT_DATA = shutil.ignore_patterns(".*", "build", "*.asc", *(f"*{each}" for each in CPP_SOURCES))


@dataclass(frozen=True)
class Scratch:
    folder: Path
    environment: dict[str, str]


def data_copies(test: KernelTest) -> dict[str, Path]:
    """Return what to copy to each place in the scratch folder, going by the test's strings."""
    home, working = test.file.parent, f"{_ROOT}/{_WORKING_FOLDER}"
    copies = {f"{working}/{script.name}": script for script in home.glob("*.py")}
    code = "".join(test.code.values())
    if "__FILE__" in code:
        copies[f"{_ROOT}/{home.relative_to(test.root)}"] = home
    texts = [*string_literals(code), *test.defines]
    words = _words(texts)
    # A test opens a file by its bare name if its CMake file copies that into the working folder.
    placed = named_files(home / "CMakeLists.txt")
    copies |= {f"{working}/{x.name}": x for x in placed if {x.name, f"./{x.name}"} & words}
    # A script may be named from the test's place.
    for word in words if "__FILE__" in code else ():
        named = Path(os.path.normpath(home / word))
        if named.suffix == ".py" and named.is_file() and test.root in named.parents[1:]:
            copies[f"{_ROOT}/{named.parent.relative_to(test.root)}"] = named.parent
    return dict(sorted((copies | named_data(home, test.root, texts)).items()))


def named_data(home: Path, root: Path, texts: Iterable[str]) -> dict[str, Path]:
    """Return the copies for the paths in `texts`, for a test in `home` under `root`."""
    copies, working = {}, f"{_ROOT}/{_WORKING_FOLDER}"
    words = _words(texts)
    starts = [word for word in words if word.startswith("..") and word.endswith("/")]
    for word in words | {start + word for start in starts for word in words if "/" in word[1:]}:
        parts = [part for part in word.split("/") if part not in ("", ".", "..")]
        if not parts or len(word) > _LONGEST_NAME or word in starts or re.search(r"\w/\.\.", word):
            continue
        start = f"{working}/{'../' * word.split('/').count('..')}" if word[:2] == ".." else _ROOT
        # The path starts at the repository's root, or else it ends in this test's own data.
        sources = [(parts, root.joinpath(*parts))] if len(parts) > 1 else []
        sources += [(parts[: at + 1], home / part) for at, part in enumerate(parts)]
        for place, source in sources:
            if source.exists() and not source.is_relative_to(home / "build"):
                copies[os.path.normpath(Path(start, *place))] = source
                if place == parts[:1] and start == _ROOT:
                    copies[f"{working}/{place[0]}"] = source
                break
    return {place: source for place, source in sorted(copies.items()) if place[:2] != ".."}


@contextmanager
def scratch(copies: dict[str, Path]) -> Iterator[Scratch]:
    """Make a scratch folder. Links are followed, so that none leads back into the user's tree."""
    with scratch_folder() as top:
        root = top / _ROOT
        (root / _WORKING_FOLDER).mkdir(parents=True)
        for place, source in copies.items():
            target = top / place
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(
                    source,
                    target,
                    ignore=_NOT_DATA,
                    ignore_dangling_symlinks=True,
                    dirs_exist_ok=True,
                )
            else:
                shutil.copy(source, target)
        yield Scratch(root / _WORKING_FOLDER, _environment(root))


@contextmanager
def scratch_copy(place: Scratch) -> Iterator[Scratch]:
    """Make another scratch folder, with a copy of everything in this one."""
    with scratch_folder() as top:
        original = place.folder.parents[len(Path(_ROOT, _WORKING_FOLDER).parts) - 1]
        shutil.copytree(original, top, symlinks=True, dirs_exist_ok=True)
        yield Scratch(top / _ROOT / _WORKING_FOLDER, _environment(top / _ROOT))


def _words(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in re.findall(r"[\w./-]+", text)}


def _environment(root: Path) -> dict[str, str]:
    return {**script_variables(), "OPS_NN_ROOT": str(root), "OPVET_ROOT": str(root)}
