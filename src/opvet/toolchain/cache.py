"""Build results, stored under a hash of everything that went into them.

Entries appear by renaming and never change, so parallel and interrupted runs need no lock.
"""

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from opvet.files import cache_folder

_LIMIT_BYTES = 4 << 30
# Nothing younger is evicted, since a run in progress may be about to use it.
_SPARED_SECONDS = 6 * 3600
# Large libraries are replaced and not edited, so their time stamp stands for their content.
_LIBRARY, _HASHED_BYTES = re.compile(r"\.(a|so[.\d]*)$"), 1 << 20
# File times tick every few milliseconds on Linux, and every two seconds on FAT.
_TICK_NS = 2 * 10**9


class Record(msgspec.Struct, frozen=True):
    """What one command read, and what came of it."""

    result: str
    """A hash of the command and of all that it read."""
    succeeded: bool
    log: str
    inputs: dict[str, tuple[str, str]]
    """By path: a stamp that spares reading the file, and its digest."""
    absent: list[str]
    """Paths at which a new file would hide one of the inputs."""


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def store(name: str, content: bytes) -> Path:
    """A generated source file, at a path that only this content has."""
    path = cache_folder("sources") / digest(content) / name
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        _publish(path, content)
    os.utime(path.parent)
    return path


def store_together(files: dict[str, bytes]) -> Path:
    """The folder of generated files that include each other by these relative names."""
    folder = cache_folder("sources") / digest(files)
    for name, content in files.items():
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            _publish(folder / name, content)
    folder.mkdir(exist_ok=True)
    os.utime(folder)
    return folder


class Cache:
    """For one build: each file is looked at once."""

    def __init__(self) -> None:
        self.outputs, self._records = cache_folder("outputs"), cache_folder("records")
        self.started = time.time_ns()
        self._stamps: dict[str, str] = {}
        self._digests: dict[str, str] = {}

    def lookup(self, key: str, suffix: str) -> Record | None:
        try:
            record = msgspec.msgpack.decode((self._records / key).read_bytes(), type=Record)
            os.utime(self._records / key)
            if record.succeeded:
                os.utime(self.outputs / f"{record.result}{suffix}")
        except (OSError, msgspec.DecodeError):
            return None
        changed = any(
            self._stamp(path) != stamp and self.file_digest(path) != content
            for path, (stamp, content) in record.inputs.items()
        )
        return None if changed or any(map(self._stamp, record.absent)) else record

    def remember(
        self, key: str, succeeded: bool, log: str, inputs: Iterable[str], absent: Iterable[str]
    ) -> Record:
        """A file that was saved while the compiler ran makes the result good for this run only."""
        seen, settled = {}, True
        for path in inputs:
            content = self.file_digest(path)
            changed = Path(path).stat().st_ctime_ns if content else self.started
            settled &= changed < self.started
            seen[path] = self._stamp(path) if changed < self.started - _TICK_NS else "-", content
        contents = sorted((path, content) for path, (_, content) in seen.items())
        result = digest(key, contents if settled else os.urandom(16))
        record = Record(result, succeeded, log, seen, list(absent))
        if settled:
            _publish(self._records / key, msgspec.msgpack.encode(record))
        return record

    def file_digest(self, path: str) -> str:
        """Empty for a file that does not exist."""
        if path not in self._digests:
            try:
                large = _LIBRARY.search(path) and Path(path).stat().st_size > _HASHED_BYTES
                content = self._stamp(path).encode() if large else Path(path).read_bytes()
                self._digests[path] = hashlib.sha256(content).hexdigest()[:32]
            except OSError:
                self._digests[path] = ""
        return self._digests[path]

    def _stamp(self, path: str) -> str:
        if path not in self._stamps:
            try:
                stat = os.stat(path)  # noqa: PTH116 - thousands of calls; Path doubles their cost
                self._stamps[path] = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
            except OSError:
                self._stamps[path] = ""
        return self._stamps[path]


def trim() -> None:
    """Evict what was used longest ago, and what killed runs left behind."""
    marker, spared = cache_folder("") / "trimmed", time.time() - _SPARED_SECONDS
    if marker.exists() and marker.stat().st_mtime > spared:
        return
    marker.touch()
    with suppress(OSError):  # Another run is trimming too.
        parts = ("outputs", "records", "sources", "work")
        entries = [(each.stat(), each) for part in parts for each in cache_folder(part).iterdir()]
        total = 0
        for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total += stat.st_size
            if stat.st_mtime < spared and (total > _LIMIT_BYTES or path.parent.name == "work"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _publish(path: Path, content: bytes) -> None:
    with tempfile.NamedTemporaryFile(dir=cache_folder("work"), delete=False) as file:
        file.write(content)
    Path(file.name).replace(path)
