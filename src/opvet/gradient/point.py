"""An operator at one point, seen as a map between flat vectors of float64.

A complex number is a pair of reals, and all outputs that carry a gradient are joined end to end.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from opvet.call.call import Call
from opvet.call.repeat import difference, randomness
from opvet.compare.patterns import array_text, element_text, index_of
from opvet.compare.perturb import perturbed
from opvet.compare.picture import picture
from opvet.compare.precision import Array, Precision, coarsest, is_inexact, precision, typical
from opvet.findings import Element, Finding, Inconclusive, Mismatch, Picture, UsageError
from opvet.frameworks.layout import Layout, contiguous, overlaps_itself
from opvet.frameworks.protocol import Linearization, Tensor
from opvet.gradient.factors import RandomFactors

# Enough redraws that quantised noise is unlikely to repeat itself in all.
_PERTURBATIONS = 8


def as_reals(array: Array) -> Array:
    flat = array.ravel()
    return flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat


def from_reals(values: Array, like: Array) -> Array:
    """The inverse of `as_reals`; it shares memory with `values` where it can."""
    real = values.astype(precision(like.dtype).real, order="C", copy=False)
    return real.view(like.dtype).reshape(like.shape)


def dot(left: Array, right: Array) -> float:
    """Not through BLAS, whose threads would then spin and slow the framework's own."""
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
        self._tracked = call.tracked or self.wrt
        self.reached: set[int] = set()
        """The inputs that a backward pass is known to have reached."""
        linear = self._linearize()
        self._unspent: Linearization | None = linear
        self.untracked: list[str] = []
        """The floating outputs that carry no gradient, beside others that do."""
        self.outputs = self._collect(linear)
        if not self.outputs:
            raise UsageError(
                f"{call.name} returned no floating-point {call.framework.name} tensor, so it has "
                "no gradient to check. Use check_output for its values."
            )
        self.dtypes = [output.array.dtype for output in self.outputs]
        self.dtypes += [self.inner.real] if self.inner else []
        self.size = self.outputs[-1].places.stop
        self.centre = self.joined({output.name: output.array for output in self.outputs})
        if linear.reusable:
            self._expect_again(self.call.function(self.call.tensors({})))
        self.scratch = np.empty((4, self.size), like=self.centre)
        """Room for one set of differences; reusing it saves most of the page faults."""

    def moved_to(self, inputs: Sequence[Array]) -> "Point":
        return replace(self, call=replace(self.call, inputs=inputs))

    def joined(self, arrays: dict[str, Array]) -> Array:
        """The joined vector of some outputs' arrays; those that are absent count as zero."""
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

    def evaluate(self, changed: dict[int, Array], into: Array) -> None:
        """Write how the outputs change at other inputs; NaN where those are outside the domain."""
        try:
            arrays = self.call.run(changed)
        except Exception:  # Some operators raise outside their domain where others give NaN.
            arrays = {}
        for output in self.outputs:
            array = arrays.get(output.name)
            if array is None or array.shape != output.array.shape:
                into[output.places] = np.nan
            else:
                np.subtract(as_reals(array), self.centre[output.places], out=into[output.places])

    def representable(self, cotangent: Array) -> Array:
        """Round a cotangent, in place, to what the outputs' dtypes hold."""
        for output in self.outputs:
            if (real := precision(output.array.dtype).real) != np.float64:
                cotangent[output.places] = cotangent[output.places].astype(real)
        return cotangent

    def plain_cotangent(self, rng: RandomFactors, usable: Array | bool = True) -> Array:
        """Draw a random cotangent without weights, which is zero outside the `usable` outputs."""
        return self.representable(rng.factors(self.size) * usable)

    def gradient(self, index: int, cotangent: Array, layout: Layout = contiguous) -> Array:
        """One backward pass; the result is the caller's own."""
        linear = self._unspent or self._linearize_again()
        self._unspent = linear if linear.reusable else None
        framework, seeds = self.call.framework, {}
        for output in self.outputs:
            if output.name in linear.tracked:
                values = from_reals(cotangent[output.places], output.array)
                values = layout(values) if framework.has_strides else values.copy()
                seeds[output.name] = framework.from_numpy(values, linear.outputs[output.name])
        try:
            tensor = linear.pull(seeds)[self._tracked.index(index)] if seeds else None
        except Exception as error:
            if layout is not contiguous:
                error.add_note("opvet passed a cotangent that is not contiguous, as callers may.")
            raise
        like = self.call.inputs[index]
        array = np.zeros_like(like) if tensor is None else framework.to_numpy(tensor)
        if array.shape != like.shape or (array.dtype.kind == "c") != (like.dtype.kind == "c"):
            message = (
                f"Gradient of {self.call.name} for {self.call.label(index).title} "
                f"({array_text(like)}) has the wrong shape or type: {array_text(array)}"
            )
            raise Mismatch(Finding("gradient", message, tensor=self.call.label(index).name))
        if tensor is not None and (framework.reports_unused or array.any()):
            self.reached.add(index)
        return as_reals(array).astype(np.float64)

    def require_repeatable(self) -> None:
        if finding := randomness(self.call):
            raise Inconclusive(finding)

    @cached_property
    def rounding(self) -> Array:
        """The usual error of one rounding of each output: half the largest."""
        rounding = np.empty_like(self.centre)
        for output in self.outputs:
            sizes = self.centre[output.places]
            if output.array.dtype.kind == "c":  # Either part errs in proportion to the modulus.
                sizes = np.abs(sizes.view(np.complex128)).repeat(2)
            result = self._exactness(output)
            part = np.abs(sizes, out=rounding[output.places])
            part *= result.unit / 2
            part += result.underflow
        return rounding

    @cached_property
    def typical_rounding(self) -> float | Array:
        """For each output, the rounding of a fairly large element of its array."""
        levels = []
        for output in self.outputs:
            size = typical(self.centre[output.places], 0.75) or typical(self.centre, 0.75) or 1.0
            result = self._exactness(output)
            levels.append(max(size * result.unit, result.underflow))
        if len(levels) == 1:
            return levels[0]
        joined = np.empty_like(self.centre)
        for output, level in zip(self.outputs, levels, strict=True):
            joined[output.places] = level
        return joined

    def _exactness(self, output: Output) -> Precision:
        inputs = [self.call.inputs[index].dtype for index in self.wrt]
        return self.inner or coarsest([output.array.dtype, *inputs])

    def _linearize(self) -> Linearization:
        return self.call.framework.vjp(self.call.function, self.call.tensors({}), self._tracked)

    def _linearize_again(self) -> Linearization:
        """A second forward pass is needed anyway, and shows randomness at no further cost."""
        linear = self._linearize()
        self._expect_again(linear.outputs)
        return linear

    def _expect_again(self, tensors: dict[str, Tensor]) -> None:
        for output in self.outputs:
            again = self.call.framework.to_numpy(tensors[output.name])
            same = again.shape == output.array.shape and (again == output.array).all()
            if not same and difference(output.name, output.array, again):
                self.require_repeatable()

    def _collect(self, linear: Linearization) -> list[Output]:
        outputs: list[Output] = []
        for name, tensor in linear.outputs.items():
            array = self.call.framework.to_numpy(tensor)
            if not is_inexact(array.dtype):
                continue
            if linear.tracked and name not in linear.tracked and not self.is_backward:
                self.untracked.append(name)
                continue
            start = outputs[-1].places.stop if outputs else 0
            stop = start + array.size * (2 if array.dtype.kind == "c" else 1)
            outputs.append(Output(name, array.copy(), slice(start, stop)))
        return outputs


@dataclass(eq=False)
class Variable:
    """One input of a point, with the others held still."""

    point: Point
    index: int
    rtol: float = 0.0
    """The caller's own allowance."""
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

    def evaluate(self, step: Array, multiple: int, into: Array) -> None:
        if abs(multiple) == 1:
            moved = self.values + step if multiple > 0 else self.values - step
        else:
            moved = step * multiple
            moved += self.values
        self.point.evaluate({self.index: from_reals(moved, self.array)}, into)

    def moved_to(self, values: Array) -> "Variable":
        inputs = list(self.point.call.inputs)
        inputs[self.index] = from_reals(values, self.array)
        return replace(self, point=self.point.moved_to(inputs))

    def neighbours(self, rng: RandomFactors) -> Iterator["Variable"]:
        """This variable with all inputs moved by a few roundings, which redraws their noise."""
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
        """Round a step, in place, to what the dtype really takes; zero at a NaN or infinity."""
        step += self.values
        if self.precision.bits < 64:
            step[:] = step.astype(self.precision.real)
        step -= self.values
        if not np.isfinite(step.sum()):
            step[~np.isfinite(step)] = 0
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
        """A wrong derivative by one of `values`. Both parts of a complex number share an index."""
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
        """The verdict for a finding about this input, which says so if it was made in an upcast."""
        message = finding.message
        if self.given is not None:
            message += f"\n  measured in {self.array.dtype}, where differences are sharper"
        return Mismatch(replace(finding, message=message, tensor=self.name))
