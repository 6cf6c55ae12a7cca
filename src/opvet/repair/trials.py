"""Try one reading of a launch: draw its inputs, and compare the reference's results with the
kernel's.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from opvet.ascend.sweep.reference import Rejected
from opvet.ascend.trace import Trace, TracedLaunch
from opvet.compare.precision import Array
from opvet.repair.closeness import decoded, least_slack
from opvet.repair.readings import Reading, Tensor
from opvet.repair.reference import Reference
from opvet.repair.shipped.expected_output import numpy_type, random_values

Range = tuple[float, float]

# The first range has both signs. The others suit a root or a variance, a probability, and acosh.
# Their ends are exact in every type, and lie away from the poles.
_FLOAT_RANGES = ((-2, 2), (0.125, 2), (0.0625, 0.9375), (1.125, 3))
# Products of two fit into int8. Only the first input has zero, since the others may be divisors.
_LARGEST_INTEGER = 9
# The runtime allocates in units of this, so a test may round its outputs up by less.
_PADDING_BYTES = 512


@dataclass(frozen=True)
class ReferenceTrial:
    reading: Reading
    ranges: Mapping[int, Range]
    """The range of each input that is drawn at random, by the input's number."""
    inputs: list[Array | None]
    outputs: list[Tensor | None]
    """The output for each result of the reference, or None if the kernel does not write it."""
    expected: dict[Tensor, Array]
    """The reference's results, as flat arrays."""
    output_shapes: dict[str, tuple[int, ...]]

    @property
    def drawn_indices(self) -> list[str]:
        """The inputs that were drawn at random although their valid values are not known."""
        drawn = (self.reading.inputs[at] for at in self.ranges)
        return [
            x.name for x in drawn if x and x.is_index and x.name not in (self.reading.ranges or ())
        ]

    def given(self, launch: TracedLaunch) -> dict[tuple[int, int], bytes]:
        """Return the random inputs in the form that `Tracer.run` takes."""
        pairs = enumerate(zip(self.reading.inputs, self.inputs, strict=True))
        return {
            (launch.number, tensor.argument.position): values.tobytes()
            for number, (tensor, values) in pairs
            if tensor and values is not None and number in self.ranges
        }

    def actual(self, trace: Trace, launch: TracedLaunch) -> dict[Tensor, Array]:
        """Return the kernel's outputs, which are empty if the launch did not finish."""
        return {
            x: decoded(trace.memory(launch, x.argument, after=True), x.dtype)[: values.size]
            for x, values in self.expected.items()
        }

    def slacks(self, actual: Mapping[Tensor, Array]) -> dict[Tensor, int] | None:
        """Return the slack that each output needs in order to pass, or None if one cannot pass."""
        dtypes = [each.dtype for each in self.reading.inputs if each]
        found = {x: least_slack(actual[x], y, dtypes) for x, y in self.expected.items()}
        return {x: y for x, y in found.items() if y} if all(found.values()) else None


def trial_of(
    reference: Reference, reading: Reading, trace: Trace, launch: TracedLaunch
) -> ReferenceTrial:
    """Draw inputs from the first range on which the reference is finite. The kernel has no say."""
    held = [_held(trace, launch, x) if x else None for x in reading.inputs]
    why = Rejected("it is not finite on any of the usual ranges of inputs")
    for ranges in _range_choices(reading, held):
        inputs = [
            random_values(at, x.dtype, list(x.shape), *ranges[at])
            if x and at in ranges
            else held[at]
            for at, x in enumerate(reading.inputs)
        ]
        try:
            results = reference.results(reading, inputs)
        except Rejected as error:
            why = error
            continue
        outputs = _outputs_for(reading, len(results))
        expected = {x: _cut(x, y) for x, y in zip(outputs, results, strict=True) if x}
        if not ranges or all(np.isfinite(each.astype(float)).all() for each in expected.values()):
            shapes = {x.name: y.shape or (1,) for x, y in zip(outputs, results, strict=True) if x}
            return ReferenceTrial(reading, ranges, inputs, outputs, expected, shapes)
    raise why


def _held(trace: Trace, launch: TracedLaunch, tensor: Tensor) -> Array:
    content = trace.memory(launch, tensor.argument, after=False)
    if len(content) != tensor.argument.size:
        raise Rejected("the kernel does not finish an earlier launch")
    return decoded(content, tensor.dtype).reshape(tensor.shape)


def _range_choices(reading: Reading, held: list[Array | None]) -> Iterator[dict[int, Range]]:
    """Yield ranges for the inputs that are unfilled, or that hold one float throughout."""
    drawn = {
        at: tensor
        for at, (tensor, values) in enumerate(zip(reading.inputs, held, strict=True))
        if tensor and values is not None
        if not tensor.argument.is_filled
        or ("float" in tensor.dtype and values.size > 1 and (values == values.flat[0]).all())
    }
    lengths = [length for each in reading.inputs if each for length in each.shape if length > 1]

    def range_of(at: int, tensor: Tensor, floats: Range) -> Range:
        if reading.ranges and tensor.name in reading.ranges:
            return reading.ranges[tensor.name]
        if "float" in tensor.dtype:
            return floats
        if tensor.is_index or tensor.dtype == "bool":
            return 0, min(lengths, default=1) - 1 if tensor.is_index else 1
        is_signed = not at and floats[0] < 0 and tensor.dtype[0] == "i"
        return -_LARGEST_INTEGER if is_signed else 1, _LARGEST_INTEGER

    signed, positive, *_ = _FLOAT_RANGES
    for first, others in [
        (signed, signed),
        (signed, positive),
        *((x, x) for x in _FLOAT_RANGES[1:]),
    ]:
        yield {at: range_of(at, x, others if at else first) for at, x in drawn.items()}
        if not drawn:
            return
    if any(each.is_index for each in drawn.values()):  # An index may run along an axis of length 1.
        yield {at: (0, 0) if x.is_index else range_of(at, x, signed) for at, x in drawn.items()}


def _outputs_for(reading: Reading, count: int) -> list[Tensor | None]:
    written: list[Tensor | None] = [each for each in reading.outputs if each]
    if count == len(written):
        return written
    if count > len(reading.outputs) or any(reading.outputs[count:]):
        raise Rejected(f"it gives {count} results, and the kernel writes {len(written)}")
    return list(reading.outputs[:count])


def _cut(output: Tensor, result: Array) -> Array:
    """Flatten a result, and leave out its end if the allocation may have been rounded up."""
    written, size = output.argument.written, result.size * output.itemsize
    if not written - _PADDING_BYTES < size <= output.argument.size:
        raise Rejected(
            f"it gives {result.size} elements for {output.name}, which has {output.count}"
        )
    is_padded = not output.shape and max(size - _PADDING_BYTES, 0) < written
    with np.errstate(all="ignore"):
        values = result.ravel().astype(numpy_type(output.dtype))
    return values[: written // output.itemsize] if is_padded else values
