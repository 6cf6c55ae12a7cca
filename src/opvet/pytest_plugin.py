"""Loaded by every pytest run, so it imports nothing heavy until an option asks for it."""

import pytest

from opvet.optest.imports import StandIn


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    stand_in = StandIn()
    stand_in.install()
    early_config.add_cleanup(stand_in.remove)
