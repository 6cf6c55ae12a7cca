"""Find the libraries to build against: installed wheels, and those that `opvet.toml` describes."""

import os
import re
import sysconfig
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import msgspec

from opvet.files import cache_folder
from opvet.findings import UsageError
from opvet.settings import FILE_NAME, Strict, section, settings_file
from opvet.toolchain.cache import digest

SUPPORT = Path(__file__).with_name("support")

_WHEELS = {"torch": "torch", "paddle": "paddlepaddle"}
_COMPAT = "include/paddle/phi/api/include/compat"


class BackendSettings(Strict, frozen=True):
    """One `[diff.backends.NAME]` table."""

    kind: Literal["torch", "paddle"] | None = None
    root: str | None = None
    include: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    link: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    precompile: tuple[str, ...] = ()


class DiffSettings(Strict, frozen=True):
    compare: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    backends: dict[str, BackendSettings] = msgspec.field(default_factory=dict)


class Backend(msgspec.Struct, frozen=True):
    name: str
    version: str = ""
    include: tuple[str, ...] = ()
    switch: tuple[str, ...] = ()
    """The flags that only tell a test which library this is."""
    flags: tuple[str, ...] = ()
    link: tuple[str, ...] = ()
    python_link: tuple[str, ...] = ()
    """What the few files that include the library's Python bindings must link with."""
    sources: tuple[str, ...] = ()
    precompile: tuple[str, ...] = ()


def load_settings() -> DiffSettings:
    return section("diff", DiffSettings)


def in_project(path: str) -> str:
    """Resolve a path from the settings. It is relative to their file, and must exist."""
    file = settings_file()
    found = Path(file.parent if file else ".", Path(path).expanduser()).resolve()
    if not found.exists():
        raise UsageError(f"[diff] in {file} names {path!r}, but {found} does not exist.")
    return str(found)


def header_folders(given: list[str]) -> list[str]:
    return [*map(os.path.realpath, given), *map(in_project, load_settings().include)]


def default_names(settings: DiffSettings) -> list[str]:
    return list(settings.compare or dict.fromkeys([*_WHEELS, *settings.backends]))


def is_present(name: str, settings: DiffSettings) -> bool:
    root = settings.backends.get(name, BackendSettings()).root
    return name not in _WHEELS or bool(root or _wheel(name))


def find_backends(names: list[str], flags: list[str]) -> list[Backend]:
    settings = load_settings()
    chosen = dict.fromkeys(names or default_names(settings))
    return [find_backend(name, settings, flags) for name in chosen]


def find_backend(name: str, settings: DiffSettings, flags: list[str]) -> Backend:
    if name not in settings.backends and name not in _WHEELS:
        names = ", ".join(dict.fromkeys([*_WHEELS, *settings.backends]))
        raise UsageError(
            f"There is no back end {name!r}. Choose from {names}, "
            f"or describe it under [diff.backends.{name}] in {FILE_NAME}."
        )
    given = settings.backends.get(name, BackendSettings())
    kind = given.kind or (name if name in _WHEELS else None)
    if given.root and not kind:
        raise UsageError(
            f'[diff.backends.{name}] has a root, so it needs kind = "torch" or "paddle".'
        )
    base = _framework(kind, given.root) if kind else Backend(name)
    return msgspec.structs.replace(
        base,
        name=name,
        include=(*map(in_project, given.include), *base.include),
        flags=(*settings.flags, *given.flags, *flags),
        link=(*(word for each in given.link for word in _linked(each)), *base.link),
        sources=(*base.sources, *map(in_project, given.sources)),
        precompile=given.precompile,
    )


def _linked(item: str) -> tuple[str, ...]:
    if item.startswith("-L"):
        folder = in_project(item[2:])
        return f"-L{folder}", *_run_path(folder)
    if item.startswith("-"):
        return (item,)
    path = in_project(item)
    if path.endswith(".a"):  # The tests that will call it are loaded later.
        return "-Wl,--whole-archive", path, "-Wl,--no-whole-archive"
    return _libraries(Path(path))


def _run_path(folder: str | Path) -> tuple[str, ...]:
    if ":" in str(folder):  # A colon separates the folders of a run path, and has no escape.
        target, folder = folder, cache_folder("trees") / digest(folder)
        with suppress(FileExistsError):
            folder.symlink_to(target)
    return "-Xlinker", "-rpath", "-Xlinker", str(folder)


def _libraries(*paths: Path) -> tuple[str, ...]:
    present = [path for path in paths if path.exists()]
    folders = dict.fromkeys(path.parent for path in present)
    return *map(str, present), *(word for each in folders for word in _run_path(each))


def _wheel(kind: str) -> Path | None:
    spec = find_spec(kind)
    return Path(spec.origin).parent if spec and spec.origin else None


def _framework(kind: str, given_root: str | None) -> Backend:
    root = Path(in_project(given_root)) if given_root else _wheel(kind)
    if root is None:
        raise UsageError(
            f"The {kind} wheel is not installed. Run: pip install {_WHEELS[kind]}\n"
            "Or compare with results saved elsewhere, through --baseline."
        )
    needed = (
        ["include/ATen/ATen.h", "lib/libtorch_cpu.so"]
        if kind == "torch"
        else [f"{_COMPAT}/ATen/ATen.h", "base/libpaddle.so"]
    )
    if lacking := [each for each in needed if not (root / each).exists()]:
        raise UsageError(f"{root} is not a {kind} with a C++ interface: it lacks {lacking[0]}.")
    return _torch(root) if kind == "torch" else _paddle(root)


def _torch(root: Path) -> Backend:
    folders = root / "include", root / "include/torch/csrc/api/include"
    return Backend(
        "torch",
        _version(root, "version.py", "build-version"),
        (*map(str, folders), sysconfig.get_path("include")),
        ("-DUSE_PADDLE_API=0",),
        link=_libraries(*(root / f"lib/lib{each}.so" for each in ("torch", "torch_cpu", "c10"))),
        python_link=_libraries(root / "lib/libtorch_python.so", _python_library()),
    )


def _paddle(root: Path) -> Backend:
    if not _python_library().exists():
        raise UsageError(
            f"Paddle's C++ library needs {_python_library()}, which this Python lacks. "
            "Install its development package, or use a Python built with --enable-shared."
        )
    folders = "include", "include/third_party", _COMPAT, f"{_COMPAT}/torch/csrc/api/include"
    parts = (root / f"libs/lib{each}.so" for each in ("phi_core", "phi_gpu", "common"))
    return Backend(
        "paddle",
        _version(root, "version/__init__.py"),
        (*(str(root / each) for each in folders), sysconfig.get_path("include")),
        ("-DUSE_PADDLE_API=1",),
        link=_libraries(root / "base/libpaddle.so", *parts, _python_library()),
        sources=(str(SUPPORT / "paddle_kernels.cpp"),),
    )


def _python_library() -> Path:
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    folder, arch = (sysconfig.get_config_var(each) or "" for each in ("LIBDIR", "MULTIARCH"))
    return Path(folder, arch, name) if Path(folder, arch, name).exists() else Path(folder, name)


def _version(root: Path, *files: str) -> str:
    text = "".join(os.fsdecode((root / f).read_bytes()) for f in files if (root / f).exists())
    found = re.search(r"^(?:(?:__version__|full_version) *= *')?(\d[\w.+]+)", text, re.M)
    return found[1] if found else ""
