"""Split pytest's collection, so that one process finds the files and another imports each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from opvet.optest import paddle_env, preload
from opvet.runner.internals import divert_hooks, recording_warnings


@dataclass
class FoundFile:
    """This test file has been found, but not imported."""

    path: Path
    names: list[str]
    """These cases were asked for, as in `FILE::NAME`. An empty list means all of them."""
    collectors: list[pytest.File] = field(default_factory=list)


def find_files(session: pytest.Session) -> list[FoundFile]:
    """Walk the folders as pytest does, with its settings, plugins and `conftest.py` files."""
    config, finder = session.config, _Finder()
    arguments = [argument.partition("::")[::2] for argument in config.args]
    config.pluginmanager.register(finder)
    # Plugins are shown the cases later, when there are some.
    endings = ("pytest_collection_modifyitems", "pytest_collection_finish")
    divert_hooks(config, dict.fromkeys(endings, lambda **_: None))
    try:
        session.perform_collect(list(dict.fromkeys(path for path, _ in arguments)))
    finally:
        divert_hooks(config, {})
        config.pluginmanager.unregister(finder)
    asked: dict[Path, list[str]] = {}
    for given, name in arguments:
        asked.setdefault((config.invocation_params.dir / given).resolve(), []).append(name)
    files = []
    for path, collectors in finder.collectors.items():
        real = path.resolve()
        names = [name for place in (real, *real.parents) for name in asked.get(place, ())]
        files.append(FoundFile(path, names if all(names) else [], list(collectors.values())))
    return files


class _Finder:
    """This pytest plugin notes each file, and keeps it from being imported."""

    def __init__(self) -> None:
        self.collectors: dict[Path, dict[type, pytest.File]] = {}
        self._folders: dict[pytest.Collector, pytest.CollectReport] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> pytest.CollectReport | None:
        if isinstance(collector, pytest.File):
            self.collectors.setdefault(collector.path, {}).setdefault(type(collector), collector)
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return self._folders.get(collector)

    @pytest.hookimpl(wrapper=True, specname="pytest_make_collect_report")
    def pytest_remember_folder(self, collector: pytest.Collector) -> Any:
        """pytest lists a folder again for each file named in it; Paddle's has over a thousand."""
        report = yield
        if isinstance(collector, pytest.Directory):
            self._folders[collector] = report
        return report

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return paddle_env.is_paddles_helper(collection_path) or None


@contextmanager
def imported(session: pytest.Session, file: FoundFile) -> Iterator[list[str]]:
    """Collect one file into `session.items`, as pytest would collect the whole run.

    It gives the ids of all the file's cases, whether they were selected or not.
    """
    config, failures = session.config, session.testsfailed
    with paddle_env.as_paddles_runner(file.path):
        with recording_warnings(config):
            found = [item for each in file.collectors for item in session.genitems(each)]
            preload.apply_early_flags(file.path)
            items = paddle_env.in_paddles_order(file.path, found)
            session.items = _named(items, file) if session.testsfailed == failures else [*items]
            config.hook.pytest_collection_modifyitems(
                session=session, config=config, items=session.items
            )
            config.hook.pytest_collection_finish(session=session)
        session.testscollected = len(session.items)
        yield [item.nodeid for item in found]


def _named(items: list[pytest.Item], file: FoundFile) -> list[pytest.Item]:
    chosen = [] if file.names else list(items)
    for name in file.names:
        matches = [item for item in items if _is_named(item, name)]
        if items and not matches:
            raise pytest.UsageError(f"not found: {file.path}::{name}")
        chosen += matches
    return list(dict.fromkeys(chosen))


def _is_named(item: pytest.Item, name: str) -> bool:
    own = item.nodeid.partition("::")[2]
    return own == name or own.startswith((f"{name}::", f"{name}["))


def open_session(
    arguments: Sequence[str], use: Callable[[pytest.Session], None], plugins: Sequence[object] = ()
) -> None:
    """Start pytest in this process, and call `use` where it would begin to collect."""

    class Opener:
        @pytest.hookimpl(tryfirst=True)
        def pytest_collection(self, session: pytest.Session) -> bool:
            use(session)
            pytest.exit("The file is done.")

    pytest.main(list(arguments), plugins=[Opener(), *plugins])
