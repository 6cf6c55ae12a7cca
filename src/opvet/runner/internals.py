"""These functions use pytest, pluggy and xdist beyond their documented interfaces.

`pyproject.toml` bounds their versions, and CI runs the lowest and the highest.
"""

import gc
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import pytest
from _pytest.runner import runtestprotocol
from _pytest.threadexception import collect_thread_exception
from _pytest.unraisableexception import collect_unraisable
from _pytest.warnings import catch_warnings_for_item

# Only this much of a test's output is read into memory. The end is kept, since it tells most.
_KEPT_OUTPUT_BYTES = 1 << 20


def divert_hooks(config: pytest.Config, handlers: Mapping[str, Callable[..., object]]) -> None:
    """Send these hooks to these functions, and to no plugin. Earlier diversions end."""
    manager: Any = config.pluginmanager
    usual = vars(manager).setdefault("opvet_usual_hookexec", manager._inner_hookexec)

    def call(name: str, methods: Sequence[Any], arguments: Any, first_result: bool) -> Any:
        if name in handlers:
            return handlers[name](**arguments)
        return usual(name, methods, arguments, first_result)

    manager._inner_hookexec = call


def recording_warnings(config: pytest.Config) -> AbstractContextManager[None]:
    """Apply the user's warning filters, as pytest does while it collects."""
    return catch_warnings_for_item(config, config.hook, "collect", None)


def run_unlogged(item: pytest.Item, following: pytest.Item | None) -> list[pytest.TestReport]:
    return runtestprotocol(item, log=False, nextitem=following)


def forget_earlier_run(item: pytest.Item) -> None:
    """An item keeps its test's instance and failures, which must not reach its next run."""
    if hasattr(item, "_instance"):
        del item._instance
        vars(item)["_obj"] = None
    vars(item).pop("_excinfo", None)


def lacks_fixture(item: pytest.Function) -> bool:
    """Tell whether the function has a parameter that pytest cannot fill."""
    info = item._fixtureinfo
    return bool(set(info.argnames) - set(info.name2fixturedefs) - {"request"})


def share_temporary_folder(config: pytest.Config) -> None:
    """Make the base of `tmp_path` before forking, or each fork would make and leave its own."""
    if factory := getattr(config, "_tmp_path_factory", None):
        factory.getbasetemp()


def take_own_temporary_folder(config: pytest.Config) -> None:
    """Give this fork its own base of `tmp_path`, since session fixtures may reuse a name."""
    if factory := getattr(config, "_tmp_path_factory", None):
        factory._given_basetemp = factory.getbasetemp() / f"file-{os.getpid()}"
        factory._basetemp = None


def end_cases(session: pytest.Session) -> None:
    """Tear down what is still set up, and look for late errors, as the end of a session does."""
    config = session.config
    with recording_warnings(config):
        session._setupstate.teardown_exact(None)
        if config.pluginmanager.has_plugin("unraisableexception"):
            # The oldest generation takes long to collect, so only a run that it could fail does.
            gc.collect(2 if any(rule[0] == "error" for rule in warnings.filters) else 1)
            collect_unraisable(config)
        if config.pluginmanager.has_plugin("threadexception"):
            collect_thread_exception(config)


def capture_into(config: pytest.Config, files: Sequence[int] = ()) -> None:
    """Limit the output that pytest reads, and keep it in these files if there are any.

    A fork would otherwise share its parent's files with the fork before it.
    """
    captures = getattr(config.pluginmanager.getplugin("capturemanager"), "_global_capturing", None)
    for stream, capture in enumerate((captures.out, captures.err) if captures else ()):
        if files:
            os.dup2(files[stream], capture.tmpfile.fileno(), inheritable=False)
        capture.snap = partial(_snap_end, capture.snap, capture.tmpfile.fileno())


def _snap_end(snap: Callable[[], str], descriptor: int) -> str:
    if os.fstat(descriptor).st_size > _KEPT_OUTPUT_BYTES:
        os.ftruncate(descriptor, os.pwrite(descriptor, end_of(descriptor), 0))
    return snap()


def end_of(descriptor: int) -> bytes:
    start = max(0, os.fstat(descriptor).st_size - _KEPT_OUTPUT_BYTES)
    return os.pread(descriptor, _KEPT_OUTPUT_BYTES, start)


def conftests(config: pytest.Config) -> list[object]:
    return list(config.pluginmanager._conftest_plugins)


def link_to_controller(config: pytest.Config) -> Any:
    """Return the plugin through which an xdist worker reports, or None outside a worker."""
    plugins = config.pluginmanager.get_plugins()
    return next((each for each in plugins if type(each).__name__ == "WorkerInteractor"), None)
