"""Find the programs that a sample's CMakeLists.txt builds, without running anything in it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opvet.ascend.cmake import Statement
from opvet.ascend.direct.conditions import UnknownConditionError, Word, holds
from opvet.ascend.layout import SUFFIXES

CHIP_VARIABLE = "CMAKE_ASC_ARCHITECTURES"

_BLOCKS = ("function", "macro", "foreach", "while")
_NOT_FOLLOWED = (*_BLOCKS, "include", "add_subdirectory", "execute_process")
_KEYWORDS = ("PRIVATE", "PUBLIC", "INTERFACE", "SYSTEM", "BEFORE", "AFTER")
_FOR_A_LANGUAGE = re.compile(r"^\$<\$<COMPILE_LANGUAGE:[\w,]+>:|>$")
_ALL_TARGETS = ""


@dataclass
class Target:
    """A program or a library."""

    is_program: bool = False
    sources: list[Path] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    """The target's compiler options, with each definition as a `-D` flag."""
    folders: list[Path] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)


class Project:
    """The result of following a CMakeLists.txt, as if `given` were set with `-D`."""

    def __init__(
        self, folder: Path, statements: Sequence[Statement], given: Mapping[str, str]
    ) -> None:
        self.refusal = ""
        """The error message with which CMake would stop, if it would."""
        self.unfollowed: list[str] = []
        """Commands and conditions that may change the build, and that are not followed."""
        self.help: dict[str, str] = {}
        """The help text of each cache variable."""
        places = ("CMAKE_CURRENT_SOURCE_DIR", "CMAKE_CURRENT_LIST_DIR", "CMAKE_SOURCE_DIR")
        self.variables = {**dict.fromkeys((*places, "PROJECT_SOURCE_DIR"), str(folder)), **given}
        self._folder, self._targets = folder, defaultdict[str, Target](Target)
        for command, words in self._taken(iter(statements)):
            self._follow(command, [x.text for x in words if x.quoted or x.text not in _KEYWORDS])
            if self.refusal:
                break

    def programs(self) -> dict[str, Target]:
        """Return each program, merged with the project's libraries that it links."""
        return {name: self._merged(name) for name, x in self._targets.items() if x.is_program}

    def _merged(self, name: str) -> Target:
        whole, names = Target(is_program=True), [_ALL_TARGETS, name]
        for part in (self._targets[each] for each in names if each in self._targets):
            whole.sources += part.sources
            whole.flags += part.flags
            whole.folders += part.folders
            names += [each for each in part.libraries if each not in names]
        return whole

    def _taken(self, statements: Iterator[Statement]) -> Iterator[tuple[str, list[Word]]]:
        """Yield the statements of the branches that are taken, with their variables expanded."""
        # Each open `if` has two flags: whether this branch runs, and whether no later one may.
        branches: list[tuple[bool, bool]] = []
        for command, raw in statements:
            if command == "if":
                branches.append((False, not all(runs for runs, _ in branches)))
            if command in ("if", "elseif", "else") and branches:
                is_settled = branches[-1][1]
                runs = not is_settled and (command == "else" or self._holds(raw))
                branches[-1] = runs, is_settled or runs
            elif command == "endif":
                del branches[-1:]
            elif all(runs for runs, _ in branches):
                if command in _NOT_FOLLOWED:
                    self.unfollowed.append(f"{command}()")
                if command in _BLOCKS:
                    _skip_block(command, statements)
                yield command, self._expanded(raw)

    def _holds(self, raw: Sequence[str]) -> bool:
        try:
            return holds(self._expanded(raw), self.variables)
        except UnknownConditionError:
            self.unfollowed.append(f"if({' '.join(raw)})")
            return False

    def _expanded(self, raw: Sequence[str]) -> list[Word]:
        words: list[Word] = []
        for word in raw:
            is_quoted = len(word) > 1 and word[0] == word[-1] == '"'
            text = re.sub(r"\\([^\w;])", r"\1", word[1:-1] if is_quoted else word)
            text = re.sub(r"\$\{(\w+)\}", lambda name: self.variables.get(name[1], ""), text)
            words += [Word(text, True)] if is_quoted else map(Word, filter(None, text.split(";")))
        return words

    def _follow(self, command: str, words: list[str]) -> None:
        match command, words:
            case "message", ["FATAL_ERROR" | "SEND_ERROR", *text]:
                self.refusal = "".join(text) or "An error."
            case "set", [name, *values, "CACHE", _, text]:
                self.help[name] = text
                self.variables.setdefault(name, ";".join(values))
            case ("set", [name, *values, "CACHE", _, _, "FORCE"]) | ("set", [name, *values]):
                self.variables[name] = ";".join(values)
            case "option", [name, _, *values]:
                self.variables.setdefault(name, "".join(values) or "OFF")
            case "list", ["APPEND", name, *values]:
                self.variables[name] = ";".join(filter(None, [self.variables.get(name), *values]))
            case "file", ["GLOB" | "GLOB_RECURSE", *_]:
                self.unfollowed.append("file(GLOB)")
            case (("add_executable" | "add_library" | "target_sources"), [name, *files]):
                self._targets[name].is_program |= command == "add_executable"
                self._targets[name].sources += [
                    (self._folder / each).resolve() for each in files if each.endswith(SUFFIXES)
                ]
            case _, [name, *values] if command.startswith(("target_", "ascendc_")):
                self._extend(self._targets[name], command, values)
            case _:
                self._extend(self._targets[_ALL_TARGETS], command, words)

    def _extend(self, target: Target, command: str, words: list[str]) -> None:
        words = [_FOR_A_LANGUAGE.sub("", each) for each in words]
        if command.endswith("compile_definitions"):
            target.flags += [f"-D{each.removeprefix('-D')}" for each in words if each]
        elif command.endswith(("add_definitions", "compile_options")):
            target.flags += words
        elif command.endswith("include_directories"):
            target.folders += [x.resolve() for x in map(self._folder.joinpath, words) if x.is_dir()]
        elif command.endswith("link_libraries"):
            target.libraries += words


def _skip_block(opener: str, statements: Iterator[Statement]) -> None:
    for command, _ in statements:
        if command == f"end{opener}":
            return
        if command == opener:
            _skip_block(opener, statements)
