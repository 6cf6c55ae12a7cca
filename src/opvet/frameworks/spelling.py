"""How each framework's code is spelt, in the scripts and tests that opvet writes.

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
    """What a script differentiates. Each field but the last two is source text."""

    arguments: str
    """The operator's own arguments."""
    inputs: list[str]
    """The names that the script's function `run` takes."""
    sources: list[str]
    """The names whose gradients are wanted."""
    ends: str
    """The outputs within `out` that `cotangents` belong to."""
    overwritten: list[str]
    is_second: bool
    """Whether the gradients are differentiated in turn, with the cotangents in `second`."""


class Spelling:
    """This class is NumPy's. Fields with braces are templates."""

    package = "numpy"
    homes: tuple[str, ...] = ("numpy", "numpy.linalg", "numpy.fft", "scipy.special")
    """The modules in which it publishes what it defines in private ones."""
    nicknames: ClassVar[Mapping[str, str]] = {}
    """What users call some of its modules."""
    aliases: ClassVar[Mapping[str, str]] = {}
    """Catalogue entries call its modules by these names."""
    from_numpy = "{}"
    cast = "{tensor}.astype(ml_dtypes.{dtype})"
    conversion = ""
    """The body of a function of an array `value` and the name of a `dtype`."""
    view = "np.lib.stride_tricks.as_strided({memory}[{start}:], {shape}, {byte_steps})"
    """It is empty if there are no strides."""
    empty = "np.zeros({count}, np.dtype({dtype!r}))"
    """Flat memory of which only the pages that are written to are ever used."""
    compiled = parameter = "{}"
    module_class = ""
    module_cast = "module"
    """A `module`, with its parameters in the dtype that `dtype` names."""
    seeding = "pass"

    def tensor_of(self, array: Array) -> Tensor:
        """What the spelling of an array gives. This imports the framework."""
        scope = {self.package: import_module(self.package), "array": array}
        return eval(self.from_numpy.format("array"), scope)

    def device_of(self, tensor: Tensor) -> str:
        """The device, if a tensor's `to` takes its name."""
        return "cpu"

    def dressed(self, text: str, like: Tensor, spelt: Callable[[object], str]) -> str:
        """A plain tensor, given what an array cannot say of `like`. `spelt` writes down a class."""
        return text

    def settings(self, arrays: Sequence[Array]) -> list[str]:
        """The lines that must come before these arrays become tensors."""
        return []

    def derivative(self, wanted: Derivative) -> Iterator[str]:
        """The lines that leave a list of gradients in `grads`."""
        yield "backward = lambda *args, **kwargs: operator.backward(*args, *cotangents, **kwargs)"
        yield f"grads = backward({wanted.arguments})"
        yield "grads = grads if isinstance(grads, (list, tuple)) else [grads]"

    def overloads(self, function: Callable[..., Any], name: str) -> Iterator[list[Parameter]]:
        """The parameters of a built-in function that has no signature."""
        return iter(())


class TapedSpelling(Spelling):
    """PyTorch and Paddle, whose tensors record a graph."""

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
    """A built-in framework's package, or else the module of an added one's adapter."""
    module = type(framework).__module__
    if not module.startswith("opvet.frameworks."):
        return module
    package = module.split(".")[2]
    return package if package in PACKAGES else Spelling.package


@cache
def spelling_of(package: str) -> Spelling:
    """An added framework has no spelling, so its arrays are written as NumPy's."""
    if package not in PACKAGES:
        return Spelling()
    spelling: Spelling = import_module(f"opvet.frameworks.{package}.spelling").SPELLING
    return spelling
