"""Find the scripts that run before and after a sample's program, and the program's arguments.

Only a sample's README names the files to compare, so the commands are read from there. No shell is
started, and the only commands taken are those that run Python on the sample's own scripts.
"""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from opvet.files import shown
from opvet.findings import Finding, Inconclusive

_BLOCK = re.compile(r"(?ms)^[ \t>]*```.*?\n(.*?)^[ \t>]*```")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_SCENARIO_OPTION = re.compile(rb"""(?i)add_argument\(\s*["'](--?scenario\w*)["']""")
_REDIRECTS = re.compile(r"[<>&]*[<>][<>&]*|\|")
_USUAL_FILES = ("output/output.bin", "output/golden.bin")


@dataclass(frozen=True)
class Commands:
    """Each script is given as its path from the working folder, followed by its arguments."""

    before: list[list[str]] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    after: list[list[str]] = field(default_factory=list)


def commands_of(folder: Path, program: str, settings: Mapping[str, str], scenario: str) -> Commands:
    """Return the commands for the scenario of this number. `settings` override README variables."""
    readmes = sorted(folder.glob("README*.md"))
    found = (_in_readme(each, program, settings) for each in readmes)
    commands = next(filter(None, found), None) or _usual(folder)
    for script in [*commands.before, *commands.after] if scenario else ():
        # A README may show one scenario alone. To argparse, the last value counts.
        if option := _SCENARIO_OPTION.search(script_in(folder, script[0]).read_bytes()):
            given = f"{option[1].decode()}={scenario}"
            script += [] if given in script else [given]
    return commands


def script_in(folder: Path, word: str) -> Path:
    """Return the path of a script that a README names from the sample's folder or its `build`."""
    return folder / word.removeprefix("../")


def _usual(folder: Path) -> Commands:
    def script(name: str, *arguments: str) -> list[list[str]]:
        words = (f"../scripts/{name}", f"../{name}")
        return [[word, *arguments] for word in words if script_in(folder, word).is_file()][:1]

    return Commands(script("gen_data.py"), [], script("verify_result.py", *_USUAL_FILES))


def _in_readme(readme: Path, program: str, settings: Mapping[str, str]) -> Commands | None:
    """Return the commands of the first code block that runs the program."""
    for block in _BLOCK.findall(readme.read_text("utf-8-sig", "replace")):
        before: list[list[str]] = []
        after: list[list[str]] = []
        arguments = None
        for first, *rest in _commands_in(block, settings):
            if re.fullmatch(r"python3?", first) and rest and rest[0].endswith(".py"):
                (before if arguments is None else after).append(rest)
            elif "/" in first and Path(first).name == program and arguments is None:
                arguments = rest
        if arguments is not None:
            for words in [*before, arguments, *after]:
                _require_runnable(readme, words, is_script=words is not arguments)
            return Commands(before, arguments, after)
    return None


def _commands_in(block: str, settings: Mapping[str, str]) -> Iterator[list[str]]:
    variables: dict[str, str] = {}

    def value(name: re.Match[str]) -> str:
        return {**variables, **settings}.get(name[1], name[0])

    for line in block.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            words = [*lexer, ";"]
        except ValueError:  # It is output, or prose with an apostrophe.
            continue
        command: list[str] = []
        for word in words:
            if not command and (assigned := re.fullmatch(r"(\w+)=(.*)", word)):
                variables[assigned[1]] = _VARIABLE.sub(value, assigned[2])
            elif word in (";", "&&"):
                yield from filter(None, [command])
                command = []
            elif command or word not in ("export", "$"):
                command.append(_VARIABLE.sub(value, word))


def _require_runnable(readme: Path, words: list[str], is_script: bool) -> None:
    folder = readme.parent
    if any(_REDIRECTS.fullmatch(word) or "$" in word for word in words):
        why = "needs a shell"
    elif is_script and ("../.." in words[0] or words[0].startswith("/")):
        why = "runs a script outside the sample's folder"
    elif is_script and not script_in(folder, words[0]).is_file():
        why = "runs a script that is not there"
    else:
        return
    message = f"A command in {shown(readme)} {why}: `{' '.join(words)}`."
    raise Inconclusive(Finding("unsupported", message))
