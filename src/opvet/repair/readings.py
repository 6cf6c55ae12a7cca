"""Work out the calls of a reference that one launch may stand for.

Each is called a reading.

A launch shows sizes, types and what was read and written. The operator's definition adds names and
defaults. Shapes and attributes are taken from the test's source, or else guessed.
"""

import inspect
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opvet.ascend.host import Attribute, Definition, Operand
from opvet.ascend.runtime import Shape
from opvet.ascend.sweep.forms import Form
from opvet.ascend.sweep.values import is_index
from opvet.ascend.trace import Argument, TracedLaunch
from opvet.repair.closeness import dtype_of, is_comparable
from opvet.repair.evidence import Unrepairable
from opvet.repair.shipped.expected_output import accepted, numpy_type
from opvet.repair.source_numbers import allocated_shape, tiling_fields

# These limit the readings, each of which costs a call of the reference.
_MOST_ATTRIBUTE_CHOICES, _MOST_STATED_SHAPES, _MOST_ROW_LENGTHS = 24, 8, 6
# A form's lengths are sought among divisors, and this many tries take a fraction of a second.
_MOST_LENGTHS = 50_000


@dataclass(frozen=True)
class Tensor:
    name: str
    argument: Argument
    dtype: str
    shape: Shape = ()
    """The tensor's shape.

    At first it is the one in the test's source, or empty if there is none.
    """
    is_index: bool = False

    @property
    def itemsize(self) -> int:
        return _size(self.dtype)

    @property
    def count(self) -> int:
        return self.argument.size // self.itemsize


@dataclass(frozen=True)
class Reading:
    inputs: tuple[Tensor | None, ...]
    """The entry is None for an optional input that the kernel does not read."""
    outputs: tuple[Tensor | None, ...]
    """The entry is None for an output that the kernel does not write."""
    attributes: Mapping[str, Any]
    guessed: tuple[str, ...] = ()
    """The attributes that neither the test nor the user gives."""
    has_known_shapes: bool = False
    ranges: Mapping[str, tuple[float, float]] | None = None
    """The ranges that a form in opvet.toml states, or None if the reading is not from a form."""

    def __str__(self) -> str:
        tensors = [f"{x.name}: {x.dtype} {list(x.shape)}" for x in self.inputs if x]
        return ", ".join([*tensors, *(f"{x}={y!r}" for x, y in self.attributes.items())])


def readings(
    launch: TracedLaunch,
    code: str,
    definition: Definition | None,
    forms: Sequence[Form],
    function: Callable[..., Any],
) -> Iterator[Reading]:
    """Yield the readings, most likely first. `code` is the source that leads up to the launch."""
    inputs, outputs = _declared(launch, definition, code) if definition else _observed(launch)
    if not any(outputs):
        raise Unrepairable("The kernel writes to none of its arguments. Is its tiling key right?")

    def as_written(tensor: Tensor | None) -> Tensor | None:
        if tensor is None:
            return None
        if not is_comparable(tensor.dtype):
            raise Unrepairable(f"{tensor.name} has a type that the repair cannot make or compare.")
        shape = allocated_shape(code, tensor.argument.name, tensor.argument.size, tensor.itemsize)
        return replace(tensor, shape=shape or ())

    base = Reading(tuple(map(as_written, inputs)), tuple(map(as_written, outputs)), {})
    declared = {each.name: each for each in definition.attributes} if definition else {}
    attributes = accepted(function, declared)
    fields = tiling_fields(code)
    choices = {name: _values(each, fields, function) for name, each in attributes.items()}
    for form in forms:
        yield from _stated(base, form, definition, {x: y[0] for x, y in choices.items()})
    guessed = tuple(name for name, each in attributes.items() if _is_guessed(each, fields))
    for shaped in () if forms else _shaped(base, fields):
        for values in itertools.islice(
            itertools.product(*choices.values()), _MOST_ATTRIBUTE_CHOICES
        ):
            yield replace(
                shaped, attributes=dict(zip(choices, values, strict=True)), guessed=guessed
            )


def _observed(launch: TracedLaunch) -> tuple[list[Tensor | None], list[Tensor | None]]:
    """Return the inputs and outputs, going only by what the kernel read and wrote."""
    tensors = list({each.serial: each for each in launch.tensors}.values())
    return (
        [Tensor(each.name, each, dtype_of(each.read_as)) for each in tensors if each.read_as],
        [Tensor(each.name, each, dtype_of(each.written_as)) for each in tensors if each.written],
    )


def _declared(
    launch: TracedLaunch, definition: Definition, code: str
) -> tuple[list[Tensor | None], list[Tensor | None]]:
    """Return the inputs and outputs, in the definition's combination that best fits the launch."""
    operands = definition.inputs + definition.outputs
    if any(each.presence == "dynamic" for each in operands):
        raise Unrepairable("The operator takes lists of tensors, which the repair cannot pass on.")
    if len(launch.arguments) < len(operands):
        return _observed(launch)
    pairs = list(zip(operands, launch.arguments, strict=False))
    seen = [(x, dtype) for x, y in pairs if y and (dtype := dtype_of(y.written_as or y.read_as))]

    def likeness(at: int) -> tuple[int, ...]:
        """Score a combination. Sizes count first, as a kernel may move data in another type."""
        alike = [(operand.dtypes[at], dtype) for operand, dtype in seen]
        suited = [allocated_shape(code, y.name, y.size, _size(x.dtypes[at])) for x, y in pairs if y]
        same_size = sum(_size(a) == _size(b) for a, b in alike)
        return same_size, sum(a == b for a, b in alike), sum(map(bool, suited))

    combination = max(range(definition.combinations), key=likeness)

    def tensor(operand: Operand, argument: Argument) -> Tensor:
        dtype = dtype_of(argument.written_as or argument.read_as)
        dtype = dtype if dtype in operand.dtypes else operand.dtypes[combination]
        return Tensor(operand.name, argument, dtype, is_index=is_index(definition, operand))

    inputs = [
        tensor(x, y) if y and (y.read_as or y.written or x.presence == "required") else None
        for x, y in pairs[: len(definition.inputs)]
    ]
    is_idle = not launch.result_types
    updated = {each.name: each for each in inputs if each and each.argument.written}
    outputs = [
        tensor(x, y)
        if y and (y.written or (is_idle and x.presence == "required"))
        else updated.get(x.name)
        for x, y in pairs[len(definition.inputs) :]
    ]
    return inputs, outputs if any(outputs) else list(updated.values())


def _size(dtype: str) -> int:
    return int(np.dtype(numpy_type(dtype)).itemsize) if is_comparable(dtype) else 1


def _shaped(base: Reading, fields: Mapping[str, float]) -> Iterator[Reading]:
    """Yield the source's shapes, then matrices with a common row or column count, then vectors."""
    tensors = [each for each in base.inputs if each]
    largest = max(tensors, key=lambda each: each.count, default=None)
    is_written = all(each.shape for each in tensors) and bool(largest and len(largest.shape) > 1)
    smaller = {x.count for x in (*tensors, *filter(None, base.outputs)) if x.count > 1}
    # The tiling may mean another shape than the allocation spells, and be right.
    typed = [each for each in fields.values() if isinstance(each, int) and each > 1]
    most = largest.count if largest else 0
    dividing = (x for x in dict.fromkeys([*sorted(smaller), *typed]) if x < most and not most % x)
    lengths = list(itertools.islice(dividing, _MOST_ROW_LENGTHS))

    def rows(length: int, *, is_last: bool) -> list[Shape]:
        return [
            (x.count,)
            if x.count <= length or x.count % length
            else (x.count // length, length)[:: 1 if is_last else -1]
            for x in tensors
        ]

    options = [[each.shape or (each.count,) for each in tensors]]
    leading = itertools.accumulate(largest.shape[:-1] if largest else (), operator.mul)
    options += [rows(each, is_last=False) for each in leading if each > 1]
    options += [rows(each, is_last=is_last) for is_last in (True, False) for each in lengths]
    options.append([(each.count,) for each in tensors])
    for at, shapes in enumerate(dict.fromkeys(map(tuple, options))):
        yield replace(_with_shapes(base, shapes), has_known_shapes=is_written and not at)


def _stated(
    base: Reading, form: Form, definition: Definition | None, defaults: Mapping[str, Any]
) -> Iterator[Reading]:
    """Yield the form at each choice of lengths that gives the launch's sizes."""
    assert definition
    base = replace(
        base, inputs=tuple(x if x and x.name in form.shapes else None for x in base.inputs)
    )
    named = [each for each in (*base.inputs, *base.outputs) if each and each.name in form.shapes]
    counts = {each.count for each in named}
    halves = (
        (x, count // x)
        for count in counts
        for x in range(1, math.isqrt(count) + 1)
        if not count % x
    )
    divisors = sorted({each for pair in halves for each in pair})

    def shape(tensor: Tensor, lengths: Shape) -> Shape:
        return tuple(form.size(each, lengths) for each in form.shapes[tensor.name])

    tries = itertools.islice(itertools.product(divisors, repeat=len(form.axes)), _MOST_LENGTHS)
    fitting = [x for x in tries if all(math.prod(shape(each, x)) == each.count for each in named)]
    fitting.sort(key=lambda lengths: -sum(shape(each, lengths) == each.shape for each in named))
    for lengths in fitting[:_MOST_STATED_SHAPES]:
        ranges = {
            x: (form.number(a, lengths), form.number(b, lengths))
            for x, (a, b) in form.ranges.items()
        }
        yield replace(
            _with_shapes(base, [shape(each, lengths) for each in base.inputs if each]),
            attributes={**defaults, **form.attributes_at(definition, lengths)},
            has_known_shapes=len(fitting) == 1,
            ranges=ranges,
        )


def _with_shapes(base: Reading, shapes: Sequence[Shape]) -> Reading:
    rest = iter(shapes)
    return replace(base, inputs=tuple(x and replace(x, shape=next(rest)) for x in base.inputs))


def _field_for(attribute: Attribute, fields: Mapping[str, float]) -> float | None:
    """Return the tiling field for an attribute. `epsilon`, say, may be called `eps` there."""
    name = attribute.name.replace("_", "").lower()
    same = [x for x in fields if x.replace("_", "").lower() == name]
    stems = {x: re.split(r"_|(?=[A-Z])", x)[0].lower() for x in fields}
    alike = [x for x, stem in stems.items() if len(stem) > 2 and name.startswith(stem)]
    found = same or (alike if attribute.type == "float" else [])
    return fields[found[0]] if len(found) == 1 else None


def _is_guessed(attribute: Attribute, fields: Mapping[str, float]) -> bool:
    """Return whether the attribute's value is a guess.

    A flag is not, since both values are tried. An integer or a string always is, since a tiling may
    encode it in its own way.
    """
    is_given = attribute.type == "float" and _field_for(attribute, fields) is not None
    return not (is_given or attribute.type == "bool")


def _values(
    attribute: Attribute, fields: Mapping[str, float], function: Callable[..., Any]
) -> list[Any]:
    given, values = _field_for(attribute, fields), [attribute.default]
    if given is not None and attribute.type in ("float", "bool"):
        return [float(given) if attribute.type == "float" else bool(given)]
    if attribute.type == "bool":
        values += [False, True]
    elif attribute.type == "int":
        values = [None if given is None else int(given), *values]
        values += [-1, 0, 1, -2] if re.search("dim|axis", attribute.name) else []
    elif attribute.type == "string":
        # The reference's source shows the words that it tests for.
        with suppress(OSError, TypeError):
            source = inspect.getsource(function)
            lines = re.findall(rf"\b{attribute.name}\b[\w.()]* (?:==|in) (.*)", source)
            values += re.findall(r"""["'](\w+)["']""", " ".join(lines))
    return [each for each in dict.fromkeys(values) if each is not None] or [None]
