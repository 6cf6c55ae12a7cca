"""Give each run of a test the random data of its first, so that only the mutant differs."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.frameworks.interception import loaded_interceptions

States = dict[str, Any]
Records = dict[tuple[str, str], dict[str, States]]

RECORDED: Records = {}
"""This keeps the states by file and test, and then by pytest's phase. Children inherit it."""


def seed() -> None:
    """Seed every generator, so that a test that seeds nothing gets the same score each time."""
    for start, _, _ in _generators().values():
        start(0)


def states() -> States:
    return {name: get() for name, (_, get, _) in _generators().items()}


def restore(saved: States) -> None:
    for name, (_, _, put) in _generators().items():
        if name in saved:
            put(saved[name])


def _generators() -> dict[str, tuple[Callable[..., Any], ...]]:
    """Return the functions that seed, read and set each generator. States are plain data."""
    found: dict[str, Any] = {
        "random": (random.seed, random.getstate, random.setstate),
        "numpy": (np.random.seed, np.random.get_state, np.random.set_state),
    }
    for package, own in loaded_interceptions().items():
        found[package] = own.seed, own.random_state, own.set_random_state
    return found
