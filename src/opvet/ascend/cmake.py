"""What a test's `CMakeLists.txt` says in its calls of `AddOpTestCase`."""

import os
import re
from pathlib import Path

_WORD = r'"(?:[^"\\]|\\.)*"|[^\s()"#]+'


def declared_cases(path: Path, source_folder: str) -> list[tuple[list[str], list[str]]]:
    """The chips and defines of each call. The running test finds the file in `source_folder`."""
    text = os.fsdecode(path.read_bytes()) if path.is_file() else ""
    text = re.sub(rf"({_WORD})|#[^\n]*", lambda match: match[1] or "", text)
    variables = dict.fromkeys(("CMAKE_CURRENT_SOURCE_DIR", "CMAKE_CURRENT_LIST_DIR"), source_folder)
    found = []
    for command, inside in re.findall(rf"(\w+)\s*\(((?:\s*(?>{_WORD}))*)\s*\)", text):
        words = [
            re.sub(r"\$\{(\w+)\}", lambda name: variables.get(name[1], ""), word.strip('"'))
            for word in re.findall(_WORD, inside)
        ]
        if command.lower() == "set" and words:
            variables[words[0]] = ";".join(words[1:])
        elif command.lower() in ("addoptestcase", "addopstestcase"):
            parts = re.split(r"[;\s]+", " ".join(words))
            socs = [part for part in parts if re.match(r"(?i)ascend\d|kirin|mc\d", part)]
            found.append((socs, [part for part in parts if part.startswith("-D")]))
    return found
