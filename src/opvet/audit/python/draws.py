"""Give each run of a test the random data of its first, so that only the mutant differs."""

import pickle
import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

States = dict[str, Any]
Records = dict[tuple[str, str], dict[str, States]]

RECORDED: Records = {}
"""The states by file and test, and then by pytest's phase. A child is given its parent's."""


def seed() -> None:
    """With this, a test that seeds nothing gets the same score each time."""
    for start, _, _ in _generators().values():
        start(0)


def states() -> States:
    return {name: get() for name, (_, get, _) in _generators().items()}


def restore(saved: States) -> None:
    for name, (_, _, put) in _generators().items():
        if name in saved:
            put(saved[name])


def _generators() -> dict[str, tuple[Callable[..., Any], ...]]:
    """How to seed, read and set each. States are plain data, which need no framework to hold."""
    found: dict[str, Any] = {
        "random": (random.seed, random.getstate, random.setstate),
        "numpy": (np.random.seed, np.random.get_state, np.random.set_state),
    }
    if torch := sys.modules.get("torch"):
        found["torch"] = (
            torch.manual_seed,
            lambda: torch.get_rng_state().numpy(),
            lambda state: torch.set_rng_state(torch.from_numpy(state)),
        )
    if paddle := sys.modules.get("paddle"):
        found["paddle"] = (
            paddle.seed,
            lambda: pickle.dumps(paddle.get_rng_state("cpu")),
            lambda state: paddle.set_rng_state(pickle.loads(state), "cpu"),
        )
    return found
