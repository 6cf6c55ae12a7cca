"""Present an operator at one point as a map between flat vectors of float64.

A complex number is a pair of reals, and all outputs that carry a gradient are joined end to end.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opvet.call.backward import Backward, Gradients, or_zeros
from opvet.call.call import Call
from opvet.compare.device import spans
from opvet.compare.patterns import array_text, element_text, index_of
from opvet.compare.perturb import perturbed
from opvet.compare.picture import picture
from opvet.compare.precision import Array, DType, Precision, coarsest, precision, typical
from opvet.findings import Element, Finding, Mismatch, Picture
from opvet.frameworks.layout import Layout, blank_like, broadcast, contiguous, overlaps_itself
from opvet.gradient.factors import RandomFactors

# Enough redraws that quantised noise is unlikely to repeat itself in all.
_PERTURBATIONS = 8


def as_reals(array: Array) -> Array:
    flat = array.ravel()
    return flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat


def from_reals(values: Array, like: Array) -> Array:
    """Undo `as_reals`. The result shares memory with `values` where it can."""
    real = values.astype(precision(like.dtype).real, order="C", copy=False)
    return real.view(like.dtype).reshape(like.shape)


def dot(left: Array, right: Array) -> float:
    """Compute a dot product without BLAS, whose threads would spin and slow the framework's own."""
    return float(np.einsum("i,i", left, right))


def part_text(name: str, like: Array, place: int) -> str:
    """Name the element, or the part of a complex one, at a place in `as_reals(like)`."""
    if like.dtype.kind != "c":
        return element_text(name, like.shape, place)
    return element_text(name, like.shape, place // 2) + (".imag" if place % 2 else ".real")


@dataclass(frozen=True)
class Output:
    name: str
    array: Array
    places: slice
    """Where it lies in the joined vector."""


class Block(NamedTuple):
    """Some places of the joined vector, with their `rounding` and `typical_rounding`."""

    places: slice | Array
    rounding: Array
    typical_rounding: float | Array


def _rounding(values: Array, dtype: DType, exactness: Precision) -> Array:
    # Either part of a complex number errs in proportion to its modulus.
    sizes = np.abs(values.view(np.complex128)).repeat(2) if dtype.kind == "c" else np.abs(values)
    sizes *= exactness.unit / 2
    sizes += exactness.underflow
    rounding: Array = sizes
    return rounding


@dataclass(eq=False)
class Point:
    call: Call
    wrt: Sequence[int]
    is_backward: bool = False
    """Whether the operator is itself a backward pass."""
    inner: Precision | None = None
    """A type that it computes in, narrower than those that it takes and returns."""

    def __post_init__(self) -> None:
        # Elements that share memory cannot be moved one at a time.
        inputs = [
            array.copy() if not array.flags.forc and overlaps_itself(array) else array
            for array in self.call.inputs
        ]
        self.call = call = replace(self.call, inputs=inputs)
        self.reached: set[int] = set()
        """The inputs that a backward pass is known to have reached."""
        self.backward = Backward(call, call.tracked or self.wrt)
        self.untracked: list[str] = []
        """The floating outputs that carry no gradient, beside others that do."""
        self.outputs = self._collect()
        self.backward.require_outputs()
        self.dtypes = [output.array.dtype for output in self.outputs]
        self.dtypes += [self.inner.real] if self.inner else []
        self.size = self.outputs[-1].places.stop
        self.centre = self.joined({output.name: output.array for output in self.outputs})
        if self.backward.linear.reusable:
            self.backward.require_same_outputs(self.backward.outputs_at({}))

    def moved_to(self, inputs: Sequence[Array]) -> "Point":
        return replace(self, call=replace(self.call, inputs=inputs))

    def joined(self, arrays: dict[str, Array]) -> Array:
        """Join some outputs' arrays into one vector. Those that are absent count as zero."""
        if len(self.outputs) == 1 and self.outputs[0].name in arrays:
            return as_reals(arrays[self.outputs[0].name]).astype(np.float64, copy=False)
        vector = np.zeros(self.size, like=self.outputs[0].array)
        for output in self.outputs:
            if output.name in arrays:
                vector[output.places] = as_reals(arrays[output.name])
        return vector

    def output_at(self, place: int) -> Output:
        return next(output for output in self.outputs if place < output.places.stop)

    def output_text(self, place: int) -> str:
        output = self.output_at(place)
        return part_text(output.name, output.array, place - output.places.start)

    def change(self, changed: dict[int, Array]) -> Array:
        """Return how the outputs change at other inputs. The change is NaN outside the domain."""
        try:
            arrays = self.backward.outputs_at(changed)
        except Exception:  # Some operators raise outside their domain where others give NaN.
            arrays = {}
        del changed  # The result can then take the place of a large input.
        change = np.empty_like(self.centre)
        for output in self.outputs:
            array, places = arrays.get(output.name), output.places
            if array is None or array.shape != output.array.shape:
                change[places] = np.nan
            elif array.dtype == np.float64:
                np.subtract(array.ravel(), self.centre[places], out=change[places])
            else:  # NumPy is several times slower to cast within a subtraction than before it.
                change[places] = as_reals(array)
                change[places] -= self.centre[places]
        return change

    def representable(self, cotangent: Array) -> Array:
        """Round a cotangent, in place, to what the outputs' dtypes hold."""
        for output in self.outputs:
            if (real := precision(output.array.dtype).real) != np.float64:
                part = cotangent[output.places]
                for span in spans(part):
                    part[span] = part[span].astype(real)
        return cotangent

    def plain_cotangent(self, rng: RandomFactors, usable: Array | bool = True) -> Array:
        """Draw a random cotangent without weights, which is zero outside the `usable` outputs."""
        return self.representable(rng.factors(self.size) * usable)

    def split(self, cotangent: Array) -> dict[str, Array]:
        """Undo `joined`, giving arrays in the outputs' dtypes."""
        return {out.name: from_reals(cotangent[out.places], out.array) for out in self.outputs}

    def gradient(self, index: int, cotangent: Array, layout: Layout = contiguous) -> Array:
        """Run one backward pass. The caller may write to the result."""
        return self.flat(index, self.backward.gradients(self.split(cotangent), layout, [index]))

    def flat(self, index: int, gradients: Gradients) -> Array:
        """Return one of a backward pass's gradients as a vector, which is zero if it gave none."""
        self.note_reached({index: gradients[index]})
        array = or_zeros(gradients[index], self.call.inputs[index])
        return as_reals(array).astype(np.float64, copy=False)

    def note_reached(self, gradients: Gradients) -> None:
        for index, array in gradients.items():
            is_new = array is not None and index not in self.reached
            if is_new and (self.call.framework.reports_unused or np.any(array)):
                self.reached.add(index)

    @cached_property
    def summed(self) -> Gradients:
        """Return the gradients of the outputs' sum, whose cotangent has strides of zero."""
        return self.backward.gradients(self.backward.ones(), broadcast, self.wrt)

    @cached_property
    def summed_plainly(self) -> Gradients:
        """Return the same gradients, from a contiguous cotangent."""
        return self.backward.gradients(self.backward.ones(), contiguous, self.wrt)

    def require_repeatable(self) -> None:
        self.backward.require_repeatable()

    def blocks(self) -> Iterator[Block]:
        """Yield the joined vector in blocks that stay in the cache, each within one output."""
        for output, level in zip(self.outputs, self._levels, strict=True):
            centre, start = self.centre[output.places], output.places.start
            exactness = self._exactness(output)
            for span in spans(centre):
                rounding = _rounding(centre[span], output.array.dtype, exactness)
                yield Block(slice(start + span.start, start + span.stop), rounding, level)

    @cached_property
    def rounding(self) -> Array:
        """Return the usual error of one rounding of each output, which is half the largest."""
        return np.concatenate([block.rounding for block in self.blocks()])

    @cached_property
    def largest_rounding(self) -> float:
        """Estimate the largest finite entry of `rounding`."""
        pairs = [(typical(self.centre[it.places], 1), self._exactness(it)) for it in self.outputs]
        return max(size * kind.unit / 2 + kind.underflow for size, kind in pairs)

    @cached_property
    def typical_rounding(self) -> float | Array:
        """Return, for each output, the rounding of a fairly large element of its array."""
        if len(self.outputs) == 1:
            return self._levels[0]
        joined = np.empty_like(self.centre)
        for output, level in zip(self.outputs, self._levels, strict=True):
            joined[output.places] = level
        return joined

    @cached_property
    def _levels(self) -> list[float]:
        levels = []
        for output in self.outputs:
            size = typical(self.centre[output.places], 0.75) or typical(self.centre, 0.75) or 1.0
            result = self._exactness(output)
            levels.append(max(size * result.unit, result.underflow))
        return levels

    def _exactness(self, output: Output) -> Precision:
        inputs = [self.call.inputs[index].dtype for index in self.wrt]
        return self.inner or coarsest([output.array.dtype, *inputs])

    def _collect(self) -> list[Output]:
        outputs: list[Output] = []
        tracked = self.backward.differentiable
        for name, array in self.backward.outputs.items():
            if tracked and name not in tracked and not self.is_backward:
                self.untracked.append(name)
                continue
            start = outputs[-1].places.stop if outputs else 0
            stop = start + array.size * (2 if array.dtype.kind == "c" else 1)
            outputs.append(Output(name, array, slice(start, stop)))
        return outputs


@dataclass(eq=False)
class Variable:
    """One input of a point, with the others held still."""

    point: Point
    index: int
    rtol: float = 0.0
    """The relative error that the user allows."""
    given: Array | None = None
    """The input as the user gave it, if this one is an upcast."""

    def __post_init__(self) -> None:
        self.array = self.point.call.inputs[self.index]
        self.values = as_reals(self.array).astype(np.float64, copy=False)
        self.precision = precision(self.array.dtype)
        self.working = coarsest([self.array.dtype, *self.point.dtypes])
        self.scale = typical(self.values) or 1.0

    def gradient(self, cotangent: Array, layout: Layout = contiguous) -> Array:
        return self.point.gradient(self.index, cotangent, layout)

    def change(self, step: Array, multiple: int = 1) -> Array:
        """Return how the outputs change when this input takes a multiple of a step."""
        return self.point.change({self.index: self._stepped(step, multiple)})

    def _stepped(self, step: Array, multiple: int) -> Array:
        # It is made where the operator can use it as it is, which saves a copy.
        moved = blank_like(self.values, self.precision.real)
        combine = np.add if multiple > 0 else np.subtract
        for span in spans(step):
            steps = step[span] if abs(multiple) == 1 else step[span] * abs(multiple)
            combine(self.values[span], steps, out=moved[span], casting="unsafe")
        return from_reals(moved, self.array)

    def moved_to(self, values: Array) -> "Variable":
        inputs = list(self.point.call.inputs)
        inputs[self.index] = from_reals(values, self.array)
        return replace(self, point=self.point.moved_to(inputs))

    def neighbours(self, rng: RandomFactors) -> Iterator["Variable"]:
        """Yield this variable with the inputs moved by a few roundings, to redraw the noise."""
        for _ in range(_PERTURBATIONS):
            inputs = list(self.point.call.inputs)
            for index in self.point.wrt:
                values = as_reals(inputs[index])
                shares = 4 * precision(values.dtype).eps * rng.factors(values.size)
                inputs[index] = from_reals(perturbed(values, shares), inputs[index])
            try:
                point = self.point.moved_to(inputs)
            except Exception:  # Outside the domain.
                continue
            if point.size == self.point.size:
                yield replace(self, point=point)

    def representable(self, step: Array) -> Array:
        """Round a step, in place, to what the dtype can take.

        It is zero at a NaN or an infinity.
        """
        for span in spans(step):
            part, values = step[span], self.values[span]
            part += values
            if self.precision.bits < 64:
                part[:] = part.astype(self.precision.real)
            part -= values
            if not math.isfinite(part.sum()):
                part[~np.isfinite(part)] = 0
        return step

    def step_at(self, place: int, length: float) -> Array:
        step = np.zeros_like(self.values)
        step[place] = length
        return self.representable(step)

    def size_at(self, place: int) -> float:
        return abs(float(self.values[place])) or self.scale

    @property
    def name(self) -> str:
        return self.point.call.label(self.index).name

    def element(self, place: int, claimed: float, measured: float, bound: float) -> Element:
        """Describe a wrong derivative by one of `values`.

        Both parts of a complex number share an index.
        """
        index = index_of(self.array.shape, place * self.array.size // self.values.size)
        return Element(index, float(claimed), float(measured), float(bound))

    def element_text(self, place: int) -> str:
        return f"{part_text(self.name, self.array, place)} = {float(self.values[place]):.5}"

    def picture(self, levels: Array, note: str = "") -> Picture:
        """Draw the gradient's errors, given one level for each of `values`."""
        name = f"the gradient for {self.name}"
        return picture(name, levels.reshape(*self.array.shape, -1).max(-1), note)

    def title(self) -> str:
        shown = self.array if self.given is None else self.given
        return f"{self.point.call.label(self.index).title} ({array_text(shown)})"

    def mismatch(self, finding: Finding) -> Mismatch:
        """Make the verdict for a finding about this input, and say if an upcast found it."""
        message = finding.message
        if self.given is not None:
            message += f"\n  measured in {self.array.dtype}, where differences are sharper"
        return Mismatch(replace(finding, message=message, tensor=self.name))
