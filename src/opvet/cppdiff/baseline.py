"""Save results to compare with later. docs/reference/diff.md gives the format."""

import codecs
import fcntl
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from opvet.cppdiff.observation import Observation
from opvet.files import replace_file
from opvet.findings import UsageError

FORMAT, VERSION = "opvet-diff-baseline", 1


class CaseResults(msgspec.Struct):
    file: str
    case: str
    fingerprint: str
    """A digest of the case's code, so the file may move but the case may not change."""
    results: dict[str, Observation]


class _Heading(msgspec.Struct):
    format: str
    version: int


class SavedResults(_Heading):
    backends: list[tuple[str, str]]
    """The name and version of each library, the reference first."""
    cases: list[CaseResults]

    def results_of(self, file: str, fingerprint: str) -> dict[str, Observation]:
        """Return the results of a case. If several files hold its code, this file's are used."""
        alike = [case for case in self.cases if case.fingerprint == fingerprint]
        alike.sort(key=lambda case: case.file == file)
        return {name: seen for case in alike for name, seen in case.results.items()}


def read_baseline(path: Path) -> SavedResults:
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
        return msgspec.json.decode(content, type=SavedResults)
    except OSError as error:
        raise UsageError(f"Cannot read the baseline {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not a baseline of opvet diff: {error}.") from None


def save_baseline(path: Path, backends: dict[str, str], cases: Iterable[CaseResults]) -> None:
    """Add results to a baseline, and keep what it holds for other cases and libraries."""
    folder = os.open(path.resolve().parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # Shards may save to one file at the same time.
        empty = SavedResults(FORMAT, VERSION, [], [])
        old = read_baseline(path) if path.is_file() and path.stat().st_size else empty
        libraries = list((dict(old.backends) | backends).items())
        new = SavedResults(FORMAT, VERSION, libraries, _merged(old.cases, cases))
        encoded = msgspec.json.encode(new, order="deterministic")
        replace_file(path, msgspec.json.format(encoded) + b"\n")
    finally:
        os.close(folder)


def _merged(old: list[CaseResults], new: Iterable[CaseResults]) -> list[CaseResults]:
    """Merge new results into old ones. The results of a file that has moved follow it."""
    merged = {(case.file, case.case): case for case in old}
    moved = {case.fingerprint: case for case in old if not Path(case.file).exists()}
    for case in new:
        for before in (merged.get((case.file, case.case)), moved.pop(case.fingerprint, None)):
            if before and before.fingerprint == case.fingerprint:
                case.results = before.results | case.results
                merged.pop((before.file, before.case), None)
        merged[case.file, case.case] = case
    return [merged[key] for key in sorted(merged)]
