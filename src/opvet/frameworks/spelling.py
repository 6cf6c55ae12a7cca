"""Spell each framework's code, for the scripts and tests that opvet writes.

A built-in framework has its side in `NAME/spelling.py`, which must not import it: a script can be
written where the framework is not installed.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from inspect import Parameter
from typing import Any, ClassVar

from opvet.compare.precision import Array
from opvet.frameworks.protocol import Framework, Tensor

PACKAGES = ("torch", "paddle", "jax")


@dataclass(frozen=True)
class Derivative:
    """This says what a script differentiates, in pieces of source text."""

    arguments: str
    """These are the operator's own arguments."""
    inputs: list[str]
    """These are the names that the script's function `run` takes."""
    sources: list[str]
    """These are the names whose gradients are wanted."""
    ends: str
    """These are the outputs within `out` that `cotangents` belong to."""
    overwritten: list[str]
    is_second: bool
    """If set, the gradients are differentiated in turn, with the cotangents in `second`."""


class Spelling:
    """This class spells NumPy, and the others derive from it. Fields with braces are templates."""

    package = "numpy"
    homes: tuple[str, ...] = ("numpy", "numpy.linalg", "numpy.fft", "scipy.special")
    """The framework publishes its functions in these modules, wherever it defines them."""
    nicknames: ClassVar[Mapping[str, str]] = {}
    """Users usually import some of its modules under these names."""
    aliases: ClassVar[Mapping[str, str]] = {}
    """Catalogue entries call its modules by these names."""
    from_numpy = "{}"
    cast = "{tensor}.astype(ml_dtypes.{dtype})"
    conversion = ""
    """This is the body of a function that makes a tensor of an array `value` and a `dtype` name."""
    view = "np.lib.stride_tricks.as_strided({memory}[{start}:], {shape}, {byte_steps})"
    """This makes a strided view. It is empty if the framework has no strides."""
    empty = "np.zeros({count}, np.dtype({dtype!r}))"
    """This allocates flat memory, of which only the pages that are written to are ever used."""
    compiled = parameter = "{}"
    module_class = ""
    module_cast = "module"
    """This gives `module` with its parameters in the dtype that `dtype` names."""
    seeding = "pass"

    def tensor_of(self, array: Array) -> Tensor:
        """Make the tensor that the source text of an array would give.

        This imports the framework.
        """
        scope = {self.package: import_module(self.package), "array": array}
        return eval(self.from_numpy.format("array"), scope)

    def device_of(self, tensor: Tensor) -> str:
        """Return the tensor's device, if a tensor's `to` takes its name, and otherwise "cpu"."""
        return "cpu"

    def dressed(self, text: str, like: Tensor, spelt: Callable[[object], str]) -> str:
        """Add to a plain tensor's source what an array cannot say of `like`, such as its class.

        `spelt` returns the source of a class.
        """
        return text

    def settings(self, arrays: Sequence[Array]) -> list[str]:
        """Return the lines that must come before these arrays become tensors."""
        return []

    def derivative(self, wanted: Derivative) -> Iterator[str]:
        """Yield the lines that leave a list of gradients in `grads`."""
        yield "backward = lambda *args, **kwargs: operator.backward(*args, *cotangents, **kwargs)"
        yield f"grads = backward({wanted.arguments})"
        yield "grads = grads if isinstance(grads, (list, tuple)) else [grads]"

    def overloads(self, function: Callable[..., Any], name: str) -> Iterator[list[Parameter]]:
        """Yield the parameter lists of a built-in function that has no signature."""
        return iter(())


class TapedSpelling(Spelling):
    """This class serves PyTorch and Paddle, whose tensors record a graph."""

    track: str
    grad: str

    def derivative(self, wanted: Derivative) -> Iterator[str]:
        yield from map(self.track.format, wanted.sources)
        passed = [f"{x}.clone()" if x in wanted.overwritten else x for x in wanted.inputs]
        yield f"out = run({', '.join(passed)})"
        yield f"sources = [{', '.join(wanted.sources)}]"
        graph = ", create_graph=True" if wanted.is_second else ""
        yield f"grads = {self.grad}([{wanted.ends}], sources, cotangents, allow_unused=True{graph})"
        if wanted.is_second:
            yield "grads, second = zip(*[(g, s) for g, s in zip(grads, second) if g is not None])"
            yield f"grads = {self.grad}(list(grads), sources, list(second), allow_unused=True)"
        zeros = f"{self.package}.zeros_like(x)"
        yield f"grads = [{zeros} if g is None else g for g, x in zip(grads, sources)]"


def package_of(framework: Framework) -> str:
    """Return a built-in framework's package, or the module of an added framework's adapter."""
    module = type(framework).__module__
    if not module.startswith("opvet.frameworks."):
        return module
    package = module.split(".")[2]
    return package if package in PACKAGES else Spelling.package


@cache
def spelling_of(package: str) -> Spelling:
    """Return a package's spelling. An added framework has none, so it gets NumPy's."""
    if package not in PACKAGES:
        return Spelling()
    spelling: Spelling = import_module(f"opvet.frameworks.{package}.spelling").SPELLING
    return spelling
