"""A pytest plugin for `--shard`: groups of cases are dealt to the shards in turn."""

import hashlib
from typing import Any

import pytest

_KEY = "opvet_groups"
_GROUPS = pytest.StashKey[dict[str, int]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--opvet-shard", help="I/N")


@pytest.hookimpl(tryfirst=True)
def pytest_make_collect_report(collector: pytest.Collector) -> pytest.CollectReport | None:
    """Another shard's file is not even imported, unless cases in it were asked for by name."""
    config = collector.config
    if not isinstance(collector, pytest.File) or _is_ours(config, collector.nodeid):
        return None
    named = any("::" in argument for argument in config.args)
    return None if named else pytest.CollectReport(collector.nodeid, "passed", None, [])


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    items[:] = [item for item in items if _is_ours(config, item.nodeid.partition("::")[0])]
    if hasattr(config, "workeroutput"):
        config.workeroutput[_KEY] = list(config.stash.get(_GROUPS, {}))


def _is_ours(config: pytest.Config, group: str) -> bool:
    index, count = map(int, config.getoption("opvet_shard").split("/"))
    groups = config.stash.setdefault(_GROUPS, {})
    return groups.setdefault(group, len(groups)) % count == index - 1


class Census:
    """Learns what was dealt, here or in a worker, so that a merge can tell if shards fit."""

    def __init__(self) -> None:
        self.groups: list[str] = []

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii(self.groups).encode()).hexdigest()[:16]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.groups = list(session.config.stash.get(_GROUPS, self.groups))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.groups = getattr(node, "workeroutput", {}).get(_KEY, self.groups)
