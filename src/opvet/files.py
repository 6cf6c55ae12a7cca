"""Find the files that a path means, choose opvet's own folders, and replace files safely."""

import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from opvet.findings import UsageError

CPP_SOURCES = (".cpp", ".cc", ".cxx")
CPP_HEADERS = (".h", ".hpp", ".hh", ".cuh", ".inc")
SOURCES = (".py", ".toml", ".c", ".cu", ".asc", *CPP_SOURCES, *CPP_HEADERS)

CACHE_VARIABLE = "OPVET_CACHE_DIR"
PROJECT_FOLDER = Path(".opvet")

# Environments and build trees are known by these entries, since `build` may be the user's folder.
_FOREIGN_MARKS = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt", "googletest/include/gtest")
_FOREIGN_NAMES = ("__pycache__", "node_modules", "site-packages")


def files_under(
    path: Path, suffixes: Collection[str], skip: Callable[[Path], bool] = lambda folder: False
) -> Iterator[Path]:
    """Yield the files with these suffixes under a folder in sorted order, or the file itself.

    Hidden folders, environments, build trees and the folders that `skip` names are left out.
    Links are followed, once each. A folder that cannot be read is an error, as it may hold tests.
    """
    if path.is_file():
        if path.suffix in suffixes:
            yield path
        return
    seen = {path.resolve()}
    for folder, inner, names in os.walk(path, onerror=_refuse_unreadable, followlinks=True):
        files = (Path(folder, name) for name in sorted(names))
        yield from (file for file in files if file.suffix in suffixes)
        candidates = [Path(folder, name) for name in sorted(inner)]
        inner.clear()
        for child in candidates:
            if not (_is_foreign(child) or skip(child) or child.resolve() in seen):
                seen.add(child.resolve())
                inner.append(child.name)


def _refuse_unreadable(error: OSError) -> None:
    raise UsageError(f"Cannot read {error.filename}: {error.strerror}.")


def _is_foreign(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in _FOREIGN_NAMES:
        return True
    return any(os.path.lexists(folder / mark) for mark in _FOREIGN_MARKS)


def shown(path: str | Path) -> str:
    """Format a path for a message. It is relative if it lies under the working folder."""
    if not Path(path).is_absolute():
        return str(path)
    return os.path.realpath(path).removeprefix(f"{Path.cwd()}/")


def cache_folder(part: str) -> Path:
    """Create and return a folder in the cache that all of this user's projects share."""
    import platformdirs

    root = os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("opvet")
    folder = Path(root, "builds-1", part).resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot use {root} as the build cache: {error.strerror}. Set {CACHE_VARIABLE} to a "
            "folder that you can write to."
        ) from None
    return folder


def project_folder(part: str) -> Path:
    """Create and return a folder under `.opvet/`. Git ignores it, since it holds users' data."""
    folder = PROJECT_FOLDER / part
    folder.mkdir(parents=True, exist_ok=True)
    if not (ignore := PROJECT_FOLDER / ".gitignore").exists():
        ignore.write_text("*\n")
    return folder


def require_replaceable(
    path: Path, option: str, is_own: Callable[[Path], bool], inputs: Collection[Path] = ()
) -> None:
    """Refuse an output that would destroy a file, or that cannot be written.

    `is_own` says whether an existing file is opvet's own, of the kind that `option` writes.
    """
    advice = f"Give {option} another name"
    try:
        if path.resolve() in map(Path.resolve, inputs):
            raise UsageError(
                f"{option} would overwrite {path}, which this run also uses. {advice}."
            )
        if path.is_file() and not is_stream(path) and path.stat().st_size and not is_own(path):
            raise UsageError(
                f"{option} would overwrite {path}, which {option} did not write. {advice}, or "
                "remove that file."
            )
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"Cannot write {path}: it is a folder, or permission is denied.")


def replace_file(path: Path, content: bytes) -> None:
    """Write a file whole or not at all, so that a full disk or a kill keeps the earlier one."""
    target = path.resolve()
    partial = target.with_name(f".opvet-{os.urandom(8).hex()}")
    try:
        if is_stream(path):
            with path.open("ab") as stream:
                stream.write(content)
            return
        partial.write_bytes(content)
        partial.replace(target)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if os.path.lexists(partial):
            partial.unlink()


def is_stream(path: Path) -> bool:
    """Tell whether a path is a device, a pipe or an open descriptor, such as `/dev/stdout`."""
    return str(path).startswith(("/dev/std", "/dev/fd/")) or (path.exists() and not path.is_file())
