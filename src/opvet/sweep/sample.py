"""One input of a sweep, and the layouts that it can be given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opvet.compare.patterns import shape_text
from opvet.compare.precision import Array
from opvet.frameworks.layout import laid_out_like, sliced, swapped
from opvet.sweep.subject import Arrays, OpUnderTest


def _strided(array: Array) -> Array:
    spaced = np.zeros((*array.shape, 2), array.dtype)[..., 0]
    spaced[...] = array
    return spaced


def _broadcast(array: Array) -> Array:
    axis = next((axis for axis, size in enumerate(array.shape) if size > 1), 0)
    first = np.broadcast_to(array.take([0], axis), array.shape)
    return laid_out_like(first, first)


def _channels_last(array: Array) -> Array:
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 2 else array


LAYOUTS: Mapping[str, Callable[[Array], Array]] = {
    "transposed": np.asfortranarray,
    "sliced": sliced,
    "swapped": swapped,
    "strided": _strided,
    "channels-last": _channels_last,
    "broadcast": _broadcast,
}


@dataclass(frozen=True)
class Sample:
    arrays: Arrays
    cause: str
    """What is special about the values, or else about the shapes."""
    text: str
    ordinary: bool = False
    """Whether the values are spread like the example's."""
    gradients: bool = True
    thorough: bool = False
    """Whether every element of the gradient is checked, as by `check_grad`."""
    layout: str = ""
    laid: Sequence[int] = ()
    """The positions of the inputs that have `layout`."""
    earlier: Arrays = ()
    """The inputs of an earlier call that may leave state behind."""

    @staticmethod
    def of_example(subject: OpUnderTest) -> "Sample":
        return Sample(subject.call.inputs, "example", "the example", ordinary=True, thorough=True)

    @property
    def label(self) -> str:
        shapes = [shape_text(x.shape) + self.layout_text(at) for at, x in enumerate(self.arrays)]
        return f"{self.text} ({', '.join(shapes)})"

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(array.shape for array in self.arrays)

    @property
    def is_plain(self) -> bool:
        """Whether nothing about its values, shapes or layout is special."""
        return self.cause in ("example", "ordinary") and not self.layout

    @property
    def is_empty_batch(self) -> bool:
        """Whether only the batch axis is empty, as when no token is routed to an expert."""
        return not self.arrays[0].size and all(0 not in each.shape[1:] for each in self.arrays)

    def layout_text(self, index: int) -> str:
        is_laid = index in self.laid and not self.arrays[index].flags.c_contiguous
        return f" {self.layout}" if is_laid else ""

    def moved_to(self, arrays: Arrays) -> "Sample":
        """Return the same sample with other arrays, which are given its layout."""
        laid = [
            LAYOUTS[self.layout](array) if at in self.laid and array.size > 1 else array
            for at, array in enumerate(arrays)
        ]
        return replace(self, arrays=laid)
