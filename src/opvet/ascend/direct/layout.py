"""Find the programs that launch their own kernels, and the scenarios of each."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from opvet.ascend.chips import Chip, architectures
from opvet.ascend.cmake import Statement, statements
from opvet.ascend.direct.project import CHIP_VARIABLE, Project, Target
from opvet.ascend.launch_syntax import has_launch
from opvet.ascend.layout import SUFFIXES, has_cases, is_kernel_test, is_tiling_test
from opvet.ascend.running import KernelOptions
from opvet.files import files_under, shown
from opvet.toolchain.sources import read_source, with_includes

ONLY_CASE = "main"
"""The name of the case of a program that has no scenarios."""

_MAIN = re.compile(r"\b(?:int|int32_t|auto)\s+main\s*\(")
_SCENARIO = re.compile(r"\b\w*SCENARIO\w*")
# This is twice the most that a vendor's sample has. A file that accepts it sets no limit.
_TOO_MANY_SCENARIOS = 32
_RANGE = re.compile(r"(?<![\w.])(\d+)(?:\s*[-~]\s*(\d+))?(?![\w.])", re.ASCII)


@dataclass(frozen=True)
class Scenario:
    """One build of one program."""

    file: Path
    """The source that defines the program's `main`."""
    case: str
    folder: Path
    chip: Chip
    name: str = "demo"
    """The name by which the README runs the program."""
    target: Target = field(default_factory=Target)
    settings: Mapping[str, str] = field(default_factory=dict)
    number: str = ""
    notes: Sequence[str] = ()
    refusal: str = ""
    """The reason that the scenario cannot be built, if there is one."""
    is_for_another_chip: bool = False


@dataclass(frozen=True)
class Sample:
    """Sources that are built together, with the CMakeLists.txt in `folder` if there is one."""

    folder: Path
    files: tuple[Path, ...]
    has_project: bool

    def scenarios(self, request: KernelOptions) -> list[Scenario]:
        chip = request.chip
        bare = Scenario(self.files[0], ONLY_CASE, self.folder, chip)
        given = {x.partition("=")[0]: x.partition("=")[2] or "1" for x in request.defines}
        if not self.has_project:
            target = Target(True, list(self.files), [f"-D{each}" for each in request.defines])
            return [replace(bare, name=bare.file.stem, target=target, settings=given)]
        if request.soc:
            given.setdefault(CHIP_VARIABLE, f"dav-{chip.architecture}")
        elif CHIP_VARIABLE not in self.project(given).variables:
            given[CHIP_VARIABLE] = f"dav-{chip.architecture}"
        variable, numbers, notes = self._numbers(given)
        found: list[Scenario] = []
        for number in numbers:
            case = f"{variable}-{number}" if variable else ONLY_CASE
            settings = {**given, variable: number} if variable else given
            one = replace(bare, case=case, settings=settings, number=number, notes=notes)
            found += self._programs(one, request)
        return found

    def project(self, given: Mapping[str, str]) -> Project:
        return Project(self.folder, self._statements, given)

    @cached_property
    def _statements(self) -> list[Statement]:
        return statements(self.folder / "CMakeLists.txt")

    @cached_property
    def _variables(self) -> list[str]:
        """The names that the CMakeLists.txt reads."""
        text = " ".join(word for _, words in self._statements for word in words)
        return re.findall(r"\$\{(\w+)\}", text) + [
            word for command, words in self._statements if command.endswith("if") for word in words
        ]

    def _numbers(self, given: Mapping[str, str]) -> tuple[str, list[str], list[str]]:
        """Return the variable that chooses a scenario, its values, and a note on any others."""
        for name in filter(_SCENARIO.fullmatch, dict.fromkeys(self._variables)):
            if name in given:
                return name, [given[name]], []
            usual, endless = self.project(given), {**given, name: str(_TOO_MANY_SCENARIOS)}
            is_limited = bool(self.project(endless).refusal)
            if not (is_limited or name in usual.help):
                continue
            tried = range(_TOO_MANY_SCENARIOS) if is_limited else _listed(usual.help[name])
            taken = [x for x in map(str, tried) if not self.project({**given, name: x}).refusal]
            default = usual.variables.get(name, "")
            if taken and (is_limited or default in taken):
                return name, taken, []
            if default:
                return name, [default], [f"Only this scenario ran. -D {name}=N runs another."]
        return "", [""], []

    def _programs(self, bare: Scenario, request: KernelOptions) -> Iterator[Scenario]:
        project, listing = self.project(bare.settings), shown(self.folder / "CMakeLists.txt")
        unfollowed = ", ".join(dict.fromkeys(project.unfollowed))
        notes = [f"opvet does not follow {unfollowed} in {listing}."] if unfollowed else []
        if project.refusal and any(command == "add_executable" for command, _ in self._statements):
            others = ({**bare.settings, CHIP_VARIABLE: f"dav-{each}"} for each in architectures())
            elsewhere = any(not self.project(each).refusal for each in others)
            refusal = " ".join([*notes, f"{listing} stops: {project.refusal}"])
            yield replace(bare, refusal=refusal, is_for_another_chip=elsewhere)
            return
        programs = {name: x for name, x in project.programs().items() if x.sources}
        if not programs:
            why = "builds no program with a main. A library, as for PyTorch, is not run."
            is_library = any(command == "add_library" for command, _ in self._statements)
            yield replace(bare, refusal=" ".join([listing, why, *([] if is_library else notes)]))
        macros = [f"-D{x}" for x in request.defines if x.partition("=")[0] not in self._variables]
        for name, target in programs.items():
            mains = [each for each in target.sources if each.is_file() and _has_main(each)]
            if any(each.is_file() and has_cases(each, request.includes) for each in target.sources):
                continue
            yield replace(
                bare,
                file=[*mains, *target.sources][0],
                case=f"{name}:{bare.case}" if len(programs) > 1 else bare.case,
                chip=bare.chip if request.soc else _declared_chip(project, target) or bare.chip,
                name=name,
                target=replace(target, flags=[*target.flags, *macros]),
                notes=[*bare.notes, *notes],
            )


def find_samples(request: KernelOptions) -> tuple[list[Sample], list[str]]:
    """Return the samples that the paths name, and the paths that are left for gtest files."""
    files = {path: Path(path.partition("::")[0]) for path in request.paths}
    sources = {x: y.resolve() for x, y in files.items() if y.suffix in SUFFIXES and y.is_file()}
    plain = [each for each in sources.values() if not has_cases(each, request.includes)]
    # With no gtest file to serve, the sources that have no main belong to those that do.
    parts = [] if len(plain) < len(sources) else [x for x in plain if not _has_main(x)]
    samples: dict[object, Sample] = {}
    left, used = [], set[Path]()
    for path, file in files.items():
        if file.is_dir():
            found = list(_samples_under(file.resolve(), request.includes))
            if not found or _holds_gtests(file, request.includes):
                left.append(path)
        else:
            found = list(_sample_of(sources[path], parts)) if sources.get(path) in plain else []
            used.update(each for sample in found for each in sample.files)
            left.append(path)
        for sample in found:
            samples.setdefault(sample.folder if sample.has_project else sample.files, sample)
    return list(samples.values()), [path for path in left if sources.get(path) not in used]


def holds_sample(path: str, includes: list[str]) -> bool:
    """Whether the path means any sample. The search of a folder stops at the first."""
    if (folder := Path(path.partition("::")[0])).is_dir():
        return any(_samples_under(folder.resolve(), includes))
    return bool(find_samples(KernelOptions([path], includes))[0])


def _sample_of(file: Path, parts: Sequence[Path]) -> Iterator[Sample]:
    """Yield the sample of a named file, whose `main` may be in its project or another file."""
    project = _project_of(file, file.parent)
    if project and (file in parts or _has_main(file)) and _is_built(file, project):
        yield project
    elif _has_main(file) and any(map(_is_ascend_c, (file, *parts))):
        yield Sample(file.parent, (file, *parts), has_project=False)


def _samples_under(folder: Path, includes: Sequence[str]) -> Iterator[Sample]:
    for file in (each.resolve() for each in files_under(folder, SUFFIXES)):
        if file.suffix != ".asc" and not (file.is_file() and b"<<<" in file.read_bytes()):
            continue
        is_program = _has_main(file)
        if has_cases(file, includes) or not (is_program or has_launch(read_source(file))):
            continue
        project = _project_of(file, folder)
        if project and (file.suffix == ".asc" or _is_built(file, project)):
            yield project
        elif is_program:
            yield Sample(file.parent, (file,), has_project=False)


def _project_of(file: Path, top: Path) -> Sample | None:
    """Return the project of the nearest CMakeLists.txt up to `top`, if that names the file."""
    folders = [file.parent, *(each for each in file.parents if each.is_relative_to(top))]
    listing = next(filter(Path.is_file, (each / "CMakeLists.txt" for each in folders)), None)
    words = (word for _, each in (statements(listing) if listing else ()) for word in each)
    is_named = any(word.strip('"').rpartition("/")[2] == file.name for word in words)
    return Sample(listing.parent, (file,), has_project=True) if listing and is_named else None


def _is_built(file: Path, sample: Sample) -> bool:
    """Return whether a project builds the file into a program that has a kernel and is no gtest."""
    built = (each.target.sources for each in sample.scenarios(KernelOptions([])))
    return any(file in sources and any(map(_is_ascend_c, sources)) for sources in built)


def _is_ascend_c(file: Path) -> bool:
    read = with_includes(file).values() if file.is_file() else ()
    return file.suffix == ".asc" or any(map(has_launch, read))


def _holds_gtests(folder: Path, includes: Sequence[str]) -> bool:
    files = (each for each in files_under(folder, SUFFIXES) if has_cases(each, includes))
    return any(is_kernel_test(x, includes) or is_tiling_test(x, includes) for x in files)


def _has_main(file: Path) -> bool:
    return bool(_MAIN.search(read_source(file).bare_code))


def _listed(text: str) -> list[int]:
    """Return the numbers in a setting's help text, such as "1, 2 or 4-6"."""
    ranges = (range(int(first), int(last or first) + 1) for first, last in _RANGE.findall(text))
    return sorted({x for each in ranges for x in each[:_TOO_MANY_SCENARIOS]})


def _declared_chip(project: Project, target: Target) -> Chip | None:
    words = [*target.flags, project.variables.get(CHIP_VARIABLE, "")]
    named = re.search(r"dav-(\d+)", " ".join(words))
    return architectures().get(int(named[1])) if named else None
