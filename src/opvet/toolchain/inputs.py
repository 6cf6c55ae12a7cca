"""Which files a command read, and where a new file would change what it reads."""

import os
import re
from collections.abc import Collection
from functools import cache
from itertools import pairwise
from pathlib import Path

from opvet.toolchain.steps import Step

_SEARCH_FLAGS = ("-I", "-iquote", "-isystem", "-idirafter")


def dependency_flags(step: Step, file: str) -> list[str]:
    return ["-MD", "-MF", file] if step.source else [f"-Wl,--dependency-file={file}"]


def read_inputs(step: Step, file: Path) -> list[str]:
    """The first rule of a Makefile fragment. GNU ld escapes nothing, but gives a line each."""
    rule = os.fsdecode(file.read_bytes()).partition(":")[2].replace("\\\n", "\0").partition("\n")[0]
    names = re.split(r"\0|(?<!\\) " if step.source else r"\0", rule)
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", name.strip()) for name in names if name.strip()]


def hiding_places(step: Step, inputs: Collection[str]) -> list[str]:
    """For each name under which a header may have been found, the places that lack it."""
    if not step.source:
        return []
    words = [each for each in step.arguments if isinstance(each, str)]
    given = [after for flag, after in pairwise(words) if flag in _SEARCH_FLAGS]
    given += [word[2:] for word in words if word.startswith("-I") and word[2:]]
    roots = [os.path.normpath(each) + "/" for each in (*given, *step.compiler.search_path)]
    paths = [os.path.normpath(each) for each in inputs]
    names = {path[len(root) :] for path in paths for root in roots if path.startswith(root)}
    # A quoted include looks beside its includer first; installed headers gain no neighbours.
    installed = (*step.compiler.search_path, *(each for each in roots if "-packages/" in each))
    beside = {path.rpartition("/")[0] for path in paths if not path.startswith(installed)}
    listing = cache(_listing)
    places = set()
    for folder in {*(each.rstrip("/") for each in roots[: len(given)]), *beside}:
        for name in names:
            place = folder
            for part in name.split("/"):
                present, place = part in listing(place), f"{place}/{part}"
                if not present:
                    places.add(place)
                    break
    return sorted(places)


def _listing(folder: str) -> set[str]:
    return {each.name for each in Path(folder).iterdir()} if Path(folder).is_dir() else set()
