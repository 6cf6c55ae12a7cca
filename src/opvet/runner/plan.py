"""A `RunPlan` says what a pytest process is to do. It travels to workers as one argument."""

import json
import os
from dataclasses import asdict, dataclass
from importlib import import_module

import msgspec
import pytest

from opvet.suite import Suite

SUITE_KEY = "opvet_suite"
_UNUSED_PLUGINS = (
    *("cacheprovider", "doctest", "faulthandler", "legacypath", "logging", "pastebin"),
    *("stepwise", "warnings"),
)


@dataclass(frozen=True)
class RunPlan:
    suite: str = ""
    """This is the result of `encoded`. It is empty for Python test files."""
    timeout: float = 0.0
    workers: int = 0
    """Each machine has this many workers. With none, cases are run from this process."""
    shard: tuple[int, int] = (1, 1)

    def arguments(self) -> list[str]:
        """Return pytest's arguments. They follow the user's `addopts`, and so overrule those."""
        ours = ["-p", "opvet.runner.plugin", f"--opvet-plan={json.dumps(asdict(self))}"]
        ours += ["--tb=native", "--color=no", "--capture=fd", "-qq"]
        if not self.suite:
            return [*ours, "--continue-on-collection-errors"]
        # The user's pytest settings and `conftest.py` are for their Python tests.
        ours += ["--noconftest", f"--config-file={os.devnull}", "--rootdir=.", "--assert=plain"]
        return [*ours, "--disable-plugin-autoload", *(f"-pno:{name}" for name in _UNUSED_PLUGINS)]


def plan_of(config: pytest.Config) -> RunPlan:
    return msgspec.convert(json.loads(config.known_args_namespace.opvet_plan), RunPlan)


def encoded(suite: Suite) -> str:
    # The standard encoder keeps the infinity of `--timeout inf`, which msgspec's makes null.
    fields = json.dumps(msgspec.to_builtins(suite), ensure_ascii=False)
    return f"{type(suite).__module__}:{type(suite).__qualname__}:{fields}"


def decoded(text: str) -> Suite:
    module, name, fields = text.split(":", 2)
    suite: Suite = msgspec.convert(json.loads(fields), getattr(import_module(module), name))
    return suite
