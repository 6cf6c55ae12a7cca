"""The build cache, which stores each result with the state of all its inputs.

Files appear by renaming, and an output's name depends on its bytes. So parallel and interrupted
runs need no lock, and no run replaces another's program with a different one.
"""

import hashlib
import marshal
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from opvet.files import SOURCES, cache_folder, replace_file

_LIMIT_BYTES = 4 << 30
# Nothing younger is evicted, since a run in progress may be about to use it.
_SPARED_SECONDS = 6 * 3600
# Libraries and programs can be huge. They are replaced and not edited, so they are not hashed.
_LIBRARY, _LARGE_PROGRAM_BYTES = re.compile(r"\.(a|so[.\d]*)$"), 1 << 20
# File times tick every few milliseconds on Linux, and every two seconds on FAT.
_TICK_NS = 2 * 10**9

T = TypeVar("T")
Stamp = tuple[int, ...]
"""A file's change time, modification time, size and inode. It is empty if there is no file."""


@dataclass(frozen=True)
class Reads:
    """Everything that the result of a command depends on, apart from its arguments."""

    opened: set[str]
    """The files that the command is known to have read."""
    possible: set[str]
    """Other paths whose content or absence may have mattered."""
    folders: set[str]
    names: set[str]
    """A folder counts as changed when it gains or loses an entry with one of these names."""
    is_complete: bool
    """This is false if a file could matter whose name is unknown. The result is then not kept."""


class CacheEntry(NamedTuple):
    output: str
    """The path is empty if the command failed."""
    log: str
    files: dict[str, tuple[Stamp | None, str]]
    """The stamp and digest of each input, folder and output. An equal stamp saves hashing."""
    names: set[str]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def store(name: str, content: bytes) -> Path:
    """Write a generated source file to a path that depends on its content, and return that."""
    return store_together({name: content}) / name


def store_together(files: dict[str, bytes]) -> Path:
    """Write generated files that include each other to one folder, and return the folder."""
    folder = cache_folder("sources") / digest(files)
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        path = folder / name
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, content)
    os.utime(folder)
    return folder


class Cache:
    """A view of the cache for one build. Its lookups examine each input file only once."""

    def __init__(self) -> None:
        self.outputs, self._records = cache_folder("outputs"), cache_folder("records")
        self._root = f"{self.outputs.parent}/"
        self._stamp = cache(stamp_of)

    def holds(self, path: str) -> bool:
        return path.startswith(self._root)

    def lookup(self, key: str) -> CacheEntry | None:
        """Return None if the entry is missing or damaged, or if one of its inputs differs."""
        try:
            checksum, _, body = (self._records / key).read_bytes().partition(b" ")
            if checksum != _checksum(key, body):
                return None
            entry, renewed = CacheEntry(*marshal.loads(body)), {}
            for path, (stamp, content) in entry.files.items():
                if self._stamp(path) != stamp:
                    renewed[path] = self._state(path, entry.names)
                    if renewed[path][1] != content:
                        return None
            # `trim` goes by modification times. Touching spoils the stamp, so it is seldom done.
            if entry.output and _age(Path(entry.output)) > _SPARED_SECONDS / 2:
                os.utime(entry.output)
                renewed[entry.output] = stamp_of(entry.output), entry.files[entry.output][1]
            os.utime(self._records / key)
        except OSError:
            return None
        if any(entry.files[path] != state for path, state in renewed.items()):
            entry.files.update(renewed)
            self._write(key, entry)
        return entry

    def remember(
        self, key: str, output: Path | None, log: str, reads: Reads, started: int
    ) -> CacheEntry:
        """Store a result. If an input changed after `started`, only this run may use it."""
        # The cache's own files are named for their content.
        paths = sorted(reads.opened | reads.possible | reads.folders)
        files = {x: self._state(x, reads.names) for x in paths if not self.holds(x)}
        present = {path for path, (_, content) in files.items() if content}
        is_whole = reads.is_complete and reads.opened & files.keys() <= present
        is_settled = is_whole and not _changed_since(started, present)
        kept = ""
        if output:
            state = [(path, content) for path, (_, content) in files.items()]
            content = self.content(str(output))
            name = digest(key, content, state if is_settled else os.urandom(16))
            kept = str(output.replace(self.outputs / f"{name}{output.suffix}"))
            files[kept] = stamp_of(kept), content
        entry = CacheEntry(kept, log, files, reads.names)
        if is_settled:
            self._write(key, entry)
        return entry

    def content(self, path: str, names: Set[str] = frozenset()) -> str:
        """Hash a file, or which of `names` a folder holds. Return "" if there is nothing."""
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116 - as in `stamp_of`
            if stat.S_ISDIR(status.st_mode):
                present = sorted(listing(path) & names)
                return digest(present) if present else ""
            is_program = bool(status.st_mode & stat.S_IXUSR) and not path.endswith(SOURCES)
            if not self.holds(path):
                if _LIBRARY.search(path):
                    return digest(stamp_of(path))
                if is_program and status.st_size > _LARGE_PROGRAM_BYTES:
                    return digest(status.st_size, status.st_mtime_ns)
            if stat.S_ISREG(status.st_mode):
                return digest(_file_hash(path), is_program)
        return ""

    def _state(self, path: str, names: Set[str]) -> tuple[Stamp | None, str]:
        return _trusted_stamp(path), self.content(path, names)

    def _write(self, key: str, entry: CacheEntry) -> None:
        body = marshal.dumps(tuple(entry))  # Unlike msgpack, it takes names in any encoding.
        replace_file(self._records / key, _checksum(key, body) + b" " + body)


def stamp_of(path: str) -> Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116 - thousands of calls; Path doubles their cost
    except OSError:
        return ()
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def once_per_version(read: Callable[[str], T]) -> Callable[[str], T]:
    """Cache what `read` returns for a file until the file's stamp changes."""
    results: dict[Stamp, T] = {}

    def cached(path: str) -> T:
        if not (stamp := _trusted_stamp(path)):
            return read(path)
        if stamp not in results:
            results[stamp] = read(path)
        return results[stamp]

    return cached


@once_per_version
def listing(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))  # noqa: PTH208 - as in `stamp_of`
    except OSError:
        return set()


def trim() -> None:
    """Evict the least recently used entries, and the scratch folders of runs that died."""
    marker = cache_folder("") / "trimmed"
    if marker.exists() and _age(marker) < _SPARED_SECONDS:
        return
    marker.touch()
    with suppress(OSError):  # Another run is trimming too.
        parts, total = ("outputs", "records", "sources", "work"), 0
        for path in sorted((x for part in parts for x in cache_folder(part).iterdir()), key=_age):
            total += path.stat().st_size
            is_unwanted = total > _LIMIT_BYTES or path.parent.name == "work"
            if is_unwanted and _age(path) > _SPARED_SECONDS:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime


@once_per_version
def _file_hash(path: str) -> str:
    with open(path, "rb") as file:  # noqa: PTH123 - as in `stamp_of`
        return hashlib.file_digest(file, "sha256").hexdigest()


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(f"{key} {marshal.version}".encode() + body).hexdigest().encode()


def _trusted_stamp(path: str) -> Stamp | None:
    """Return None for a file so new that it could change again and keep its stamp."""
    stamp = stamp_of(path)
    return None if stamp and stamp[0] > time.time_ns() - _TICK_NS else stamp


def _changed_since(moment: int, paths: Set[str]) -> bool:
    """Tell whether one of these paths, or a symbolic link that leads to one, has changed."""
    folders = {path.rpartition("/")[0] + "/" for path in paths}
    above = {folder[:at] for folder in folders for at in range(len(folder)) if folder[at] == "/"}
    try:
        statuses = [*map(os.stat, paths), *map(os.lstat, filter(os.path.islink, paths | above))]
    except OSError:
        return True
    times = (status.st_ctime_ns for status in statuses)
    # A time in whole seconds may have been rounded down.
    return any(at >= (moment if at % 10**9 else moment - _TICK_NS) for at in times)
