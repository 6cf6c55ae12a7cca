"""Give other values to the attributes that the user has not listed, and to optional tensors.

An example shows only one side of each flag. Only a reference can say that another value is valid,
so a value is tried if it changes the reference's result and the operator accepts it.
"""

import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.call.arguments import Arguments, Key, signature_of
from opvet.compare.patterns import shape_text
from opvet.compare.precision import is_inexact
from opvet.findings import Inconclusive, Mismatch, UsageError
from opvet.frameworks.numpy import Adapter as NumPy
from opvet.repro.script import STALE
from opvet.sweep.binding import SweepConfig
from opvet.sweep.outputs import poison
from opvet.sweep.preconditions import is_stated
from opvet.sweep.probe import roughly_equal, shapes_of
from opvet.sweep.subject import NO_ANSWER, Evaluate, OperatorRaised, OpUnderTest, Outputs
from opvet.sweep.values import are_finite

# This many inputs cover the example, new values, a longer axis or two, other signs and the
# commonest layouts.
_BUDGET = 10
_REDUCTIONS = ("mean", "sum", "none")
_AXIS = re.compile(r"dim\d?|axis\d?")
# Two right operators draw different random numbers.
_RANDOM = re.compile(r"drop|seed")
# Optional tensors with these names accept any positive floats. A mask or an index has rules that
# its name does not reveal, so none is supplied.
_PER_CHANNEL = re.compile(r"(\w+_)?(bias|weight|gamma|beta)")
_PER_ELEMENT = re.compile(r"(\w+_)?(residual|gate|state)")


def other_values(
    given: Arguments,
    usual: OpUnderTest,
    bind: Callable[[Arguments], SweepConfig],
    listed: Mapping[Key, Sequence[Any]],
) -> Iterator[tuple[SweepConfig, str]]:
    """Yield a short sweep and its title for each value that the user has not `listed`.

    An attribute with an empty list gets no values.
    """
    if not (usual.reference and (wanted := _answer(usual, usual.expect))):
        return
    defaults = {name: it.default for name, it in signature_of(given.fn).items()}
    slots = dict(zip(given.names, range(len(given.values)), strict=True))
    for name in {**slots, **defaults}:
        key = slots.get(name, name)
        swept = listed.get(key, listed.get(name))
        if (swept is not None and not len(swept)) or _RANDOM.search(name):
            continue

        def with_value(value: Any, key: Key = key) -> SweepConfig:
            config = bind(given.with_values({key: value}).with_parameters())
            return replace(config, budget=_BUDGET, compiled=None, is_asked_for=False)

        value = given.values[slots[name]] if name in slots else defaults[name]
        if value is None and (_PER_CHANNEL.fullmatch(name) or _PER_ELEMENT.fullmatch(name)):
            yield from _supplied(name, with_value, usual, wanted)
            continue
        is_optional = key in given.positions and defaults.get(name, ...) is None
        for other in [None] if is_optional else _neighbours(name, value, usual):
            config = None if other in (swept or ()) else _bound(with_value, other)
            # The value that replaces None is a guess, and may have the wrong type.
            if config and _is_valid(config.subject, wanted, owed=value is not None):
                yield config, f"{name}={other!r}"


def told_lengths(
    given: Arguments, usual: OpUnderTest, bind: Callable[[Arguments], SweepConfig]
) -> set[int]:
    """Find the lengths that the operator reads from an argument, and its reference from a shape."""
    lengths, told = {size for array in usual.call.inputs for size in array.shape}, set()
    for slot, value in enumerate(given.values if usual.reference else ()):
        if type(value) is int and value > 1 and value in lengths:
            halved = bind(given.with_values({slot: value // 2}).with_parameters()).subject
            wanted, got = _answer(usual, usual.expect), _answer(halved, halved.run)
            is_ignored = roughly_equal(wanted, _answer(halved, halved.expect))
            if is_ignored and got and not roughly_equal(got, _answer(usual, usual.run)):
                told.add(value)
    return told


def _neighbours(name: str, value: Any, usual: OpUnderTest) -> list[Any]:
    shapes = [array.shape for array in usual.call.inputs]
    others: list[Any] = []
    if type(value) is bool:
        others = [not value]
    elif (value is None or type(value) is int) and _AXIS.fullmatch(name):
        others = [axis for axis in (0, 1, -2, -1) if -len(shapes[0]) <= axis < len(shapes[0])]
    elif type(value) is int:
        # A number that is the length of an axis may say how much of a tensor there is to read.
        is_length = value > 1 and any(value in shape for shape in shapes)
        others = [1] if is_length or value < 0 else [1, value + 1, 2 * value]
    elif type(value) is float and math.isfinite(value):
        # An epsilon must be large to have an effect, and a fraction must stay below 1.
        others = [0.125 if abs(value) < 0.01 else 0.75 * value]
    elif value is None:
        others = [2]
    # Equal strides or paddings hide a mix-up of height and width.
    elif isinstance(value, tuple) and {*map(type, value)} == {int} and len({*value}) < len(value):
        others = [(*value[:-1], value[-1] + 1)]
    elif isinstance(value, str) and value in _REDUCTIONS:
        others = list(_REDUCTIONS)
    return [other for other in dict.fromkeys(others) if other != value]


def _supplied(
    name: str, with_value: Callable[[Any], SweepConfig], usual: OpUnderTest, wanted: Outputs
) -> Iterator[tuple[SweepConfig, str]]:
    """Supply an optional tensor, in the most likely shape at which both functions agree.

    A reference broadcasts from more shapes than a kernel accepts. If the two agree at no shape, the
    most likely shape is used, or one at which the operator ignores the tensor.
    """
    call, outputs, per_channel = usual.call, shapes_of(wanted), _PER_CHANNEL.fullmatch(name)
    floats = [at for at, array in enumerate(call.inputs) if is_inexact(array.dtype)]
    # On an accelerator nothing would stop a kernel that reads past a tensor which is too small.
    if call.on_accelerator or not floats:
        return
    shapes = [*outputs, *(array.shape for array in call.inputs)]
    if per_channel:
        shapes = [(size,) for shape in shapes for size in shape[::-1]] + shapes
    owed = []
    for shape in dict.fromkeys(shapes):
        values = np.random.default_rng(0).uniform(0.5, 1.5, shape)
        values = values.astype(call.inputs[floats[0]].dtype)
        config = _bound(with_value, call.framework.from_numpy(values, call.templates[floats[0]]))
        if config and _is_valid(config.subject, wanted, owed=False):
            variation, subject = (config, f"{name} of shape {shape_text(shape)}"), config.subject
            got = _answer(subject, subject.run)
            if roughly_equal(got, _answer(subject, subject.expect)):
                yield variation
                return
            owed += [variation] if shape == shapes[0] or roughly_equal(got, wanted) else []
    yield from owed[:1]


def _bound(with_value: Callable[[Any], SweepConfig], value: Any) -> SweepConfig | None:
    """Configure a sweep with the value, unless another option names a tensor that it removes."""
    with suppress(UsageError):
        return with_value(value)
    return None


@contextmanager
def _quietly(subject: OpUnderTest) -> Iterator[None]:
    """Hide the warnings about values that the user never gave, such as deprecated flags."""
    with subject.call.isolated(gradients=False), warnings.catch_warnings(action="ignore"):
        yield


def _answer(subject: OpUnderTest, run: Evaluate) -> Outputs | None:
    with _quietly(subject), suppress(Inconclusive, *NO_ANSWER):
        return run(subject.call.inputs)
    return None


def _is_repeatable(subject: OpUnderTest, wanted: Outputs) -> bool:
    """A value may make the reference random, or leave it unwritten as `where=False` does."""
    call = replace(subject.call, framework=NumPy())
    if subject.against:
        call = subject.against.call(call.inputs)
    for value in STALE:
        with _quietly(subject), call.setting():
            poison(call, list(wanted.values()), value)
        if not roughly_equal(wanted, _answer(subject, subject.expect)):
            return False
    return True


def _is_valid(subject: OpUnderTest, before: Outputs, *, owed: bool) -> bool:
    """Whether the value changes the reference's result repeatably, and the operator accepts it.

    If an answer is `owed`, an exception that states no precondition counts as acceptance, so that
    the sweep reports it.
    """
    inputs, wanted = subject.call.inputs, _answer(subject, subject.expect)
    if not wanted or roughly_equal(wanted, before) or not are_finite([*wanted.values()]):
        return False
    if not _is_repeatable(subject, wanted):
        return False
    try:
        with _quietly(subject):
            outputs = subject.run_on(tensors := subject.call.tensors({}))
    except OperatorRaised as refusal:
        is_own = subject.against and not subject.against.is_foreign
        return bool(
            owed and is_own and not is_stated(refusal) and all(map(np.size, wanted.values()))
        )
    except Mismatch:
        return False
    # With the other side of a flag such as `training`, it may rightly write to its inputs.
    after = map(subject.call.framework.to_numpy, tensors)
    kept = [old.tobytes() == new.tobytes() for old, new in zip(inputs, after, strict=True)]
    unwritten = all(same or at in subject.writable for at, same in enumerate(kept))
    return unwritten and outputs.keys() == wanted.keys()
