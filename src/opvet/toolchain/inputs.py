"""Work out which files a command read, and where a new file would change what it reads.

The compiler says so in three ways. `-MD` and `--dependency-file` list what was opened, `-Wp,-v`
lists the folders that were searched for headers, and `-###` shows the programs that the driver
runs, with their files and folders. No compiler lists a name that it sought in vain, as for
`__has_include`, so those names are taken from the text that it read.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from opvet.toolchain.cache import Reads, listing, once_per_version
from opvet.toolchain.compiler import HEADER_SEARCH, TOOLS
from opvet.toolchain.steps import Step

DEPENDENCY_FILE = "dependencies"

_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|\S)+""")
_PATH_IN_WORD = re.compile(r"(?:-(?!D)[^/]*|@)?(/.*)")
_NAMED_FILE = re.compile(r'inc(?:lude(?:_next)?|bin)[\s(\\]*[<"]([^>"\\\n\0]+)')
# A name may also reach `__has_include` through a macro.
_MACRO_LINE = re.compile(r"#[ \t]*(?:define|if|elif)\b(?:.*\\\r?\n)*.*")
_NAME_IN_MACRO = re.compile(r'[<"]([\w.][\w./+-]*)[>"]|([\w./+-]+\.(?:h|hh|hpp|cuh|inc))\b')
# If a macro builds the name from parts, there is no telling which file would change the answer.
_COMPUTED_QUERY, _ANY_NAME = re.compile(r"__has_include\w*\s*\(\s*\w+\s*\("), "\0"


def reporting_flags(step: Step) -> list[str]:
    if step.source:
        return ["-MD", "-MF", DEPENDENCY_FILE, "-Wp,-v"]
    return [f"-Wl,--dependency-file={DEPENDENCY_FILE}"]


def words_in(text: str) -> list[str]:
    """Split a response file, or a command as `-###` prints it."""
    quoting = re.compile(r"""\\(.)|"((?:\\.|[^"\\])*)"|'([^']*)'""")

    def unquoted(match: re.Match[str]) -> str:
        return match[1] or match[3] or re.sub(r"\\(.)", r"\1", match[2] or "")

    return [quoting.sub(unquoted, word) for word in _WORD.findall(text)]


def reads_of(step: Step, rule: str, plan: str, log: str, covered: Collection[str]) -> Reads:
    """Collect a command's inputs from its dependency file `rule` and its `-###` output `plan`.

    `covered` holds the inputs of the steps that this one needs, which are checked there.
    """
    words = _words(step, plan)
    named = {match[1] for word in words if (match := _PATH_IN_WORD.fullmatch(word))}
    given = set(filter(os.path.isfile, named))
    opened = {path for path in _prerequisites(step, rule) if path not in covered}
    roots = _header_folders(log) if step.source else set()
    names = {*TOOLS, *(path.rpartition("/")[2] for path in given)}
    if step.source:
        names |= {path[len(root) :] for path in opened for root in roots if path.startswith(root)}
        names |= _names_in("\n".join(f"#define {word}" for word in words))
        names |= {name for path in opened for name in _names_in_file(path)}
        names |= {f"{name}.gch" for name in names}  # g++ prefers a precompiled header.
    else:
        stems = {re.sub(r"\.(a|so)$", "", path.rpartition("/")[2]) for path in opened}
        names |= {stem + suffix for stem in stems for suffix in ("", ".a", ".so")}
        names |= {name for path in opened if path.endswith(".a") for name in _thin_members(path)}
    beside = {path.rpartition("/")[0] for path in opened}
    found, folders = _search({*roots, *beside, *(named - given)}, names)
    parts = {part for name in names for part in name.split("/")}
    possible = {step.compiler.path, *given, *found}.difference(covered)
    return Reads(opened, possible, folders, parts, is_complete=_ANY_NAME not in names)


def _words(step: Step, plan: str) -> set[str]:
    """Collect the words of each command and response file, and the paths in the other lines."""
    words = [word for word in step.arguments if isinstance(word, str)]
    for line in plan.splitlines():
        if line.startswith(" "):
            words += words_in(line)
        elif "/" in line:  # Such as "Reading specs from /x" and "COMPILER_PATH=/x:/y".
            words += line[line.index("/") :].split(":")
    seen = set()
    while words:
        if (word := words.pop()) not in seen:
            seen.add(word)
            if word.startswith("@"):
                words += words_in(_text(word[1:]))
    return seen


def _prerequisites(step: Step, rule: str) -> Iterator[str]:
    """Yield the prerequisites of the first rule in a Makefile fragment.

    GNU ld does not escape spaces, but it puts each path on a line of its own.
    """
    names = rule.partition(":")[2].replace("\\\n", "\0").partition("\n")[0]
    for name in re.split(r"\0|(?<!\\) " if step.source else r"\0", names):
        if name.strip().startswith("/"):  # Other paths lie in the command's scratch folder.
            yield re.sub(r"\\([ #])|\$(\$)", r"\1\2", name.strip())


def _header_folders(log: str) -> set[str]:
    """List the searched folders with a final slash, even those that do not exist yet."""
    said = "".join(HEADER_SEARCH.findall(log))
    found = re.findall(r'(?m)^ (/.*)|^ignoring \w+ directory "(/.*)"$', said)
    return {(used or ignored).rstrip("/") + "/" for used, ignored in found}


def _names_in(text: str) -> set[str]:
    in_macros = _NAME_IN_MACRO.findall("\n".join(_MACRO_LINE.findall(text)))
    names = {*_NAMED_FILE.findall(text), *(quoted or bare for quoted, bare in in_macros)}
    return {_ANY_NAME} if _COMPUTED_QUERY.search(text) else names


def _thin_members(archive: str) -> list[str]:
    """List the files that a thin archive refers to, since no linker reports them."""
    with suppress(OSError), Path(archive).open("rb") as file:
        if file.read(8) == b"!<thin>\n":
            return re.findall(r"(?m)^([^\0\n]+)/$", os.fsdecode(file.read()))
    return []


@once_per_version
def _names_in_file(path: str) -> set[str]:
    return _names_in(_text(path))


def _search(starts: Iterable[str], names: Collection[str]) -> tuple[set[str], set[str]]:
    """Look for each name from each folder. Return what exists, and the folders that decide it."""
    found, folders = {name for name in names if name.startswith("/")}, set()

    def descend(folder: str, branches: dict[str, list[str]]) -> None:
        folders.add(folder)
        for first in (branches.keys() & listing(folder)) | (branches.keys() & {".", ".."}):
            if "" in branches[first]:
                found.add(f"{folder}/{first}")
            if deeper := list(filter(None, branches[first])):
                descend(f"{folder}/{first}", _by_first_part(deeper))

    branches = _by_first_part(names)
    for start in {start.rstrip("/") for start in starts} - {""}:
        descend(start, branches)
    return found, folders


def _by_first_part(names: Iterable[str]) -> dict[str, list[str]]:
    branches: dict[str, list[str]] = {}
    for name in names:
        first, _, rest = name.partition("/")
        branches.setdefault(first, []).append(rest.lstrip("/"))
    return branches


def _text(path: str) -> str:
    """Return a file's text, or "" for a module, a precompiled header or a missing file."""
    if not path.endswith((".pcm", ".gch")):
        with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123 - Path triples the cost
            return os.fsdecode(file.read())
    return ""
