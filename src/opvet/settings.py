"""Read and validate `opvet.toml`, which holds all settings. docs/reference/cli.md lists them."""

import re
import tomllib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from opvet.findings import DEATHS, KINDS, UsageError

FILE_NAME = "opvet.toml"

_UNREADABLE = "\N{REPLACEMENT CHARACTER}"
_Section = TypeVar("_Section")


class Strict(msgspec.Struct, forbid_unknown_fields=True, frozen=True, rename="kebab"):
    """Every section derives from this class, which makes a misspelt key an error."""


class Known(Strict, frozen=True):
    """A `[[known]]` entry names cases that are expected to fail."""

    case: Annotated[str, msgspec.Meta(pattern=r"\S")]
    reason: Annotated[str, msgspec.Meta(pattern=r"\S")]
    kind: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in (None, *KINDS):
            raise ValueError(
                f"there is no kind `{self.kind}`. {_advice(self.kind, KINDS, 'kinds')}"
            )

    def excuses(self, kind: str) -> bool:
        """A crash or a hang is excused only by an entry that names its kind."""
        return kind == self.kind if self.kind else kind not in DEATHS

    def names(self, case_id: str) -> bool:
        """Tell whether this entry is for a case. It may leave out the folders and the file."""
        patterns = self.case, f"*/{self.case}", f"*::{self.case}"
        # Brackets are common in ids, so they match themselves.
        return any(fnmatchcase(case_id, pattern.replace("[", "[[]")) for pattern in patterns)


class Ssh(Strict, frozen=True):
    """These are the paths that `--ssh` uses. An empty one is the same as on this machine."""

    python: str = ""
    folder: Annotated[str, msgspec.Meta(pattern=r"^(/|$)")] = ""
    config: str = ""


class _Sections(Strict, frozen=True):
    known: list[Known] = []
    ssh: dict[str, Any] = {}
    diff: dict[str, Any] = {}
    catalog: dict[str, Any] = {}
    audit: dict[str, Any] = {}
    kernel: dict[str, Any] = {}


def settings_file(start: Path | None = None) -> Path | None:
    """Find the nearest `opvet.toml`, searching upwards from `start` or the working folder."""
    start = (start or Path()).resolve()
    candidates = (folder / FILE_NAME for folder in (start, *start.parents))
    return next(filter(Path.is_file, candidates), None)


def section(name: str, kind: type[_Section], start: Path | None = None) -> _Section:
    """Return one section, or its defaults. An unknown section anywhere in the file is an error."""
    path = settings_file(start)
    sections = converted(read_toml(path) if path else {}, _Sections, str(path))
    return converted(getattr(sections, name), kind, f"[{name}] in {path}")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        # A comment may be in any encoding that extends ASCII, such as GBK.
        text = path.read_text("utf-8-sig", "replace")
        data = tomllib.loads(text)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        advice = " Save it as UTF-8." if _UNREADABLE in text or "\0" in text else ""
        raise UsageError(f"{path} cannot be used: {error}.{advice}") from None
    if _UNREADABLE in str(data):
        raise UsageError(f"{path} has a value that is not in UTF-8. Save it as UTF-8.")
    return data


def converted(data: Any, kind: type[_Section], where: str) -> _Section:
    """Convert a table to a struct, or raise a `UsageError` that names the wrong key."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.S):
        tables = msgspec.json.schema(kind).get("$defs", {}).values()
        keys = [key for table in tables for key in table.get("properties", ())]
        problem = f"there is no key `{unknown[1]}`. {_advice(unknown[1], keys, 'keys')}"
    place = re.sub(r"\[(\d+)\]", lambda at: f" entry {int(at[1]) + 1}", place).strip(". `")
    raise UsageError(f"{where} cannot be used{f' at {place}' if place else ''}: {problem}")


def _advice(wrong: str, choices: Sequence[str], noun: str) -> str:
    from difflib import get_close_matches

    close = get_close_matches(wrong.lower(), set(choices) - {wrong}, 1)
    return f"Did you mean `{close[0]}`?" if close else f"The {noun} are {', '.join(choices)}."
