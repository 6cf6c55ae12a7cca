"""Every pytest process that opvet starts loads this plugin. PYTEST_DONT_REWRITE"""

from collections.abc import Generator
from importlib import import_module

import pytest

from opvet.optest.imports import StandIns
from opvet.process.child import threads
from opvet.process.cores import share_cores
from opvet.runner import reports
from opvet.runner.internals import link_to_controller
from opvet.runner.isolation import file_items
from opvet.runner.plan import plan_of
from opvet.runner.shard import GROUPS
from opvet.runner.tasks import TaskItem, task_items

_OWN_THREADS = pytest.StashKey[frozenset[int]]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    parser.addoption("--opvet-plan", help="set by the opvet command")
    pluginmanager.register(reports)
    # The user's settings may have turned off the loading of installed plugins.
    if not pluginmanager.is_registered(general := import_module("opvet.pytest_plugin")):
        pluginmanager.unblock("opvet")
        pluginmanager.register(general, "opvet")
        pluginmanager.set_blocked(general.__name__)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    early_config.stash[_OWN_THREADS] = threads()
    early_config.add_cleanup(StandIns(overrule=True).install())
    if workers := plan_of(early_config).workers:
        share_cores(workers)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    """Start only the workers that opvet has planned, whatever the user's `addopts` ask for."""
    if not plan_of(config).workers:
        vars(config.option).update(numprocesses=0, dist="no", tx=[])
    elif hasattr(config, "workerinput"):
        config.pluginmanager.register(import_module("opvet.runner.workers").InWorker(config))
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(nextitem: pytest.Item | None) -> None:
    if isinstance(nextitem, TaskItem):
        nextitem.announce()


def pytest_collection(session: pytest.Session) -> bool:
    config, plan = session.config, plan_of(session.config)
    link = link_to_controller(config)
    if plan.suite:
        session.items = task_items(session, plan)
        config.hook.pytest_collection_modifyitems(
            session=session, config=config, items=session.items
        )
        config.hook.pytest_collection_finish(session=session)
    else:
        # Other plugins are not shown these items, which are whole files and not cases.
        session.items = file_items(session, plan, config.stash[_OWN_THREADS])
        if link:
            link.pytest_collection_finish(session)
    if link:
        vars(config)["workeroutput"]["opvet_groups"] = config.stash[GROUPS]
    session.testscollected = len(session.items)
    return True
