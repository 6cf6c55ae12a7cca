"""Give each run of a test the random data of its first, so that only the mutant differs."""

import pickle
import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

States = dict[str, Any]

RECORDED: dict[tuple[str, str], dict[str, States]] = {}
"""The states by file and test, and then by pytest's phase. A child inherits its parent's."""


def seed() -> None:
    """With this, a test that seeds nothing gets the same score each time."""
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
    if paddle := sys.modules.get("paddle"):
        paddle.seed(0)


def states() -> States:
    return {name: get() for name, (get, _) in _generators().items()}


def restore(saved: States) -> None:
    for name, (_, put) in _generators().items():
        if name in saved:
            put(saved[name])


def _generators() -> dict[str, tuple[Callable[[], Any], Callable[[Any], None]]]:
    """States are plain data, which the parent can hold without importing a framework."""
    found: dict[str, Any] = {
        "random": (random.getstate, random.setstate),
        "numpy": (np.random.get_state, np.random.set_state),
    }
    if torch := sys.modules.get("torch"):
        found["torch"] = (
            lambda: torch.get_rng_state().numpy(),
            lambda state: torch.set_rng_state(torch.from_numpy(state)),
        )
    if paddle := sys.modules.get("paddle"):
        put = partial(paddle.set_rng_state, device="cpu")
        found["paddle"] = (
            lambda: pickle.dumps(paddle.get_rng_state("cpu")),
            lambda state: put(pickle.loads(state)),
        )
    return found
