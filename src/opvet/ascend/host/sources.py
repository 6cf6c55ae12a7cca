"""Find the files that hold an operator's host code for one chip."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from opvet.ascend.chips import Chip, known_chip
from opvet.ascend.cmake import dependencies
from opvet.ascend.layout import include_tree, repository_of
from opvet.files import CPP_SOURCES, files_under
from opvet.toolchain.sources import SourceFile, read_source, with_includes

# The aclnn interface often lies in op_host too. It calls the operator, and is no part of it.
_OF_THE_INTERFACE = re.compile(r"(?!.*opdev/platform)(.*/)?(aclnn|opdev/|acl/)")
_FOR_THE_NEWEST = re.compile(r"arch35|_apt\b")
_ARCHITECTURE = re.compile(r"arch\d\d")
# This finds a word that is compared, assigned, listed in a table, or passed to a call like strcmp.
_COMPARED_WORD = re.compile(r'(?:[={]|(?:cmp|compare)\s*\((?:[^;"]*,)?)\s*"(\w+)"|"(\w+)"\s*[=!]=')
_REGISTERS = {
    "tiling": r"\bIMPL_OP(?:_OPTILING)?\s*\(\s*{name}\s*\)[^;]*\.\s*Tiling\s*\(|\bSetTiling\s*\(",
    "inference": r"\bIMPL_OP(?:_INFERSHAPE)?\s*\(\s*{name}\s*\)[^;]*\.\s*InferShape\s*\(",
}


@dataclass(frozen=True)
class HostSources:
    operator: Path
    chip: Chip
    includes: Sequence[Path] = ()

    @cached_property
    def repository(self) -> Path | None:
        return repository_of(self.operator / "op_host")

    @cached_property
    def folders(self) -> list[Path]:
        """The folders in which the host code's headers are sought."""
        own = [self.operator / "op_host", self.operator, self.operator.parent]
        names = (".", "common/inc", "common/inc/op_host")
        shared = [self.repository / name for name in names] if self.repository else []
        return [*self.includes, *own, *shared, self.operator / "op_kernel", *self._dependencies]

    @cached_property
    def files(self) -> list[Path]:
        """The operator's sources, and any nearby that registers its tiling or its inference."""
        files = list(self._own)
        code = "".join(file.bare_code for file in self.read(files).values())
        for name in re.findall(r"\bOP_ADD\s*\(\s*(\w+)", code):
            for pattern in _REGISTERS.values():
                registers = re.compile(pattern.format(name=name)).search
                if not registers(code):
                    candidates = [*self._nearby, *_sources_in(self.operator / "op_host")]
                    files += [x for x in candidates if registers(read_source(x).bare_code)][:1]
        return list(dict.fromkeys(files))

    @cached_property
    def kernel_files(self) -> dict[Path, SourceFile]:
        """The kernel's sources and headers for this chip."""
        entries = filter(self._is_for_the_chip, _sources_in(self.operator / "op_kernel"))
        folders = [*self.includes, *include_tree(self.operator, self.repository)]
        files = (each for entry in entries for each in with_includes(entry, folders).items())
        return {path: file for path, file in files if self._is_for_the_chip(path)}

    @cached_property
    def key_header(self) -> Path | None:
        """The header that declares the kernel's template arguments."""
        files = self.kernel_files.items()
        return next((x for x, file in files if "ASCENDC_TPL_ARGS_DECL" in file.bare_code), None)

    @cached_property
    def tiling_headers(self) -> list[Path]:
        """The headers that may declare the tiling structs: its own, or else a dependency's."""
        for folders in ([self.operator / "op_host"], self._dependencies):
            headers = (x for folder in folders for x in sorted(folder.glob("**/*.h")))
            own = [x for x in headers if x.parent.name != "op_api" and self._is_for_the_chip(x)]
            if any("BEGIN_TILING_DATA_DEF" in read_source(path).bare_code for path in own):
                return own
        return []

    @cached_property
    def compared_words(self) -> list[str]:
        """The one-word strings that the operator's own code compares, or looks up in a table."""
        own = (x for path, x in self.read(self._own).items() if path.is_relative_to(self.operator))
        found = ("".join(groups) for file in own for groups in _COMPARED_WORD.findall(file.code))
        return list(dict.fromkeys(found))

    def read(self, sources: Iterable[Path]) -> dict[Path, SourceFile]:
        """Return these sources and every file that they include."""
        found: dict[Path, SourceFile] = {}
        for source in sources:
            found |= with_includes(source, self.folders)
        return found

    def defining(self, function: str) -> list[Path]:
        """Return nearby sources that seem to define `scope::name`, or a method of `Class::`."""
        scope, name = ["", *map(re.escape, function.split("::"))][-2:]
        name = name or r"\w+"
        body = r"\s*\([^;{}]*\)[\w\s]*[{:]"
        member, free = re.compile(rf"\b{scope}::{name}{body}"), re.compile(rf"[\s*&]{name}{body}")
        return [
            path
            for path in [*self._nearby, *self._for_other_chips]
            if member.search(code := read_source(path).bare_code)
            or (free.search(code) and re.search(rf"\bnamespace [\w:]*{scope}\b", code))
        ]

    def lacks_code_for(self, chip: Chip) -> bool:
        """Return whether some of the operator's sources for another chip are left out."""
        return not set(replace(self, chip=chip)._own) <= set(self.files)

    @cached_property
    def _own(self) -> list[Path]:
        return [x for x in _sources_in(self.operator / "op_host") if self._is_for_the_chip(x)]

    @cached_property
    def _for_other_chips(self) -> list[Path]:
        """The sources for other chips that common code may call, except any that registers a
        tiling.
        """
        left_out = (x for x in _sources_in(self.operator / "op_host") if x not in self.files)
        registers = re.compile(_REGISTERS["tiling"].format(name=r"\w+")).search
        return [path for path in left_out if not registers(read_source(path).bare_code)]

    @cached_property
    def _dependencies(self) -> list[Path]:
        """The host folders of the operators that its CMake files name."""
        lists = (
            self.operator / x / "CMakeLists.txt" for x in ("", "op_host", "tests/ut/op_kernel")
        )
        names = dict.fromkeys(name for path in lists for name in dependencies(path))
        names.pop(self.operator.name, None)
        groups = self.operator.parent.parent
        return [folder for name in names for folder in sorted(groups.glob(f"*/{name}/op_host"))]

    @cached_property
    def _nearby(self) -> list[Path]:
        """The sources of other operators that this one may call, since CANN links them all
        together.
        """
        folders = [path.parent for path in self.read(self._own) if path.parent.name == "op_host"]
        folders += [self.operator / "op_graph", *self._dependencies]
        if self.repository:
            folders.append(self.repository / "common/src/op_host")
        found = (path for folder in dict.fromkeys(folders) for path in _sources_in(folder))
        return [path for path in found if self._is_for_the_chip(path) and path not in self._own]

    def _is_for_the_chip(self, path: Path) -> bool:
        """Return whether a file serves this chip, going by the names of the file and its folder."""
        if named := known_chip(path.parent.name):
            return named.architecture == self.chip.architecture
        if _FOR_THE_NEWEST.search(f"{path.parent.name}/{path.name}"):
            return self.chip.is_newest
        if not _ARCHITECTURE.fullmatch(path.parent.name):
            return True
        own = path.parent.with_name(f"arch{self.chip.architecture // 100}")
        return path.parent == own or not own.is_dir()


def _sources_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        return []
    found = files_under(folder, CPP_SOURCES, skip=lambda inner: inner.name == "op_api")
    return [
        path.resolve()
        for path in found
        if not any(_OF_THE_INTERFACE.match(each.name) for each in read_source(path).includes)
        and not path.name.startswith("aclnn_")
    ]
