"""An entry's example, as arrays and as a framework's tensors."""

from importlib import import_module
from typing import Any

import numpy as np

from opvet.catalog.entry import Entry
from opvet.compare.precision import Array


def example_arrays(entry: Entry) -> list[Any]:
    """The same in every run. An argument that is no array stays as it is."""
    random = np.random.default_rng(0)

    def normal(*shape: int) -> Array:
        return random.standard_normal(shape).astype(np.float32)

    def uniform(low: float, high: float, *shape: int) -> Array:
        return random.uniform(low, high, shape).astype(np.float32)

    def integers(low: int, high: int, *shape: int) -> Array:
        return random.integers(low, high, shape, endpoint=True)

    def mask(*shape: int) -> Array:
        return np.asarray(random.permutation(np.arange(np.prod(shape)) % 2 == 0).reshape(shape))

    scope = {each.__name__: each for each in (normal, uniform, integers, mask)}
    return [eval(f"({text})", {"np": np, **scope}) for text in entry.example.values()]


def as_tensor(value: Any, framework: str) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    package = import_module(framework)
    if framework != "jax":
        return package.as_tensor(value) if framework == "torch" else package.to_tensor(value)
    with package.enable_x64(True):
        return package.numpy.asarray(value)
