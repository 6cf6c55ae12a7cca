"""`opvet.toml`, the one place for settings. docs/settings.md lists them."""

import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from opvet.findings import UsageError

FILE_NAME = "opvet.toml"

_Section = TypeVar("_Section")


class Strict(msgspec.Struct, forbid_unknown_fields=True, frozen=True, rename="kebab"):
    """The base of every section: a misspelt key is an error."""


class Known(Strict, frozen=True):
    """A case that is expected to fail."""

    case: str
    reason: Annotated[str, msgspec.Meta(pattern=r"\S")]
    kind: str | None = None

    def names(self, case_id: str) -> bool:
        """Folders, and the file too, may be left out of the entry."""
        patterns = self.case, f"*/{self.case}", f"*::{self.case}"
        # Brackets are common in ids, so they match themselves.
        return any(fnmatchcase(case_id, each.replace("[", "[[]")) for each in patterns)


class Ssh(Strict, frozen=True):
    """How `--ssh` finds things on other machines. Empty means the same as here."""

    python: str = ""
    folder: Annotated[str, msgspec.Meta(pattern=r"^(/|$)")] = ""
    config: str = ""


class _Sections(Strict, frozen=True):
    known: list[Known] = []
    ssh: dict[str, Any] = {}
    diff: dict[str, Any] = {}
    catalog: dict[str, Any] = {}
    audit: dict[str, Any] = {}


def settings_file(start: Path | None = None) -> Path | None:
    """The nearest one, from `start` or the working folder upwards."""
    start = (start or Path()).resolve()
    candidates = (folder / FILE_NAME for folder in (start, *start.parents))
    return next((each for each in candidates if each.is_file()), None)


def section(name: str, kind: type[_Section], start: Path | None = None) -> _Section:
    """One section, with its defaults where there is no file. The whole file must be sound."""
    path = settings_file(start)
    try:
        data = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
        sections = msgspec.convert(data, _Sections)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} cannot be used: {error}") from None
    try:
        return msgspec.convert(getattr(sections, name), kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"[{name}] in {path} cannot be used: {error}") from None
