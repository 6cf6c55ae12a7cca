"""Saved results, to compare with later. docs/diff.md gives the format."""

import codecs
import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec

from opvet.cppdiff.observation import Observation
from opvet.findings import UsageError

FORMAT, VERSION = "opvet-diff-baseline", 1


class Saved(msgspec.Struct):
    file: str
    case: str
    fingerprint: str
    """Of the case's code, so the file may move but the case may not change."""
    results: dict[str, Observation]


class _Heading(msgspec.Struct):
    format: str
    version: int


class Baseline(_Heading):
    backends: list[tuple[str, str]]
    """The name and version of each library, the reference first."""
    cases: list[Saved]


def read_baseline(path: Path) -> Baseline:
    try:
        content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        heading = msgspec.json.decode(content, type=_Heading)
        if heading.format != FORMAT:
            raise UsageError(f"{path} is not a baseline of opvet diff.")
        if heading.version > VERSION:
            raise UsageError(
                f"{path} is a baseline of version {heading.version}, and this opvet reads "
                f"version {VERSION}. Upgrade opvet."
            )
        return msgspec.json.decode(content, type=Baseline)
    except OSError as error:
        raise UsageError(f"Cannot read the baseline {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not a baseline of opvet diff: {error}.") from None


def check_destination(path: Path) -> None:
    """Found out before the build, and no other file is ever overwritten."""
    if path.exists():
        read_baseline(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UsageError(f"Cannot write the baseline {path}: {error.strerror}.") from None


def save_baseline(path: Path, backends: dict[str, str], cases: Iterable[Saved]) -> None:
    """What the file holds of other cases and libraries stays."""
    old = read_baseline(path) if path.exists() else Baseline(FORMAT, VERSION, [], [])
    merged = {(each.file, each.case): each for each in old.cases}
    for each in cases:
        before = merged.get((each.file, each.case))
        if before and before.fingerprint == each.fingerprint:
            each.results = before.results | each.results
        merged[each.file, each.case] = each
    libraries = list((dict(old.backends) | backends).items())
    new = Baseline(FORMAT, VERSION, libraries, [merged[x] for x in sorted(merged)])
    draft = path.with_name(f".{path.name}.draft")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(new, order="deterministic")) + b"\n")
    draft.replace(path)
