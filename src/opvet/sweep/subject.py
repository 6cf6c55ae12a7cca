"""The operator under test, bound to its example, with all that can say what it ought to give."""

import math
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from numbers import Number
from typing import Any, TypeAlias

import numpy as np

from opvet.call.call import Arguments, Call
from opvet.compare.precision import Array, widen
from opvet.compare.structure import children, leaves
from opvet.findings import Mismatch, Verdict
from opvet.frameworks import framework_of
from opvet.frameworks.numpy import Adapter as NumPy
from opvet.frameworks.protocol import Tensor

Arrays: TypeAlias = Sequence[Array]
Outputs: TypeAlias = dict[str, Array]
Evaluate: TypeAlias = Callable[[Arrays], Outputs]


class Discarded(Exception):
    """At this input right cannot be told from wrong. The text says why."""


class OperatorRaised(Exception):
    """The operator or its backward raised an error, which is this one's `__cause__`."""

    def __str__(self) -> str:
        first_line = str(self.__cause__).strip().partition("\n")[0]
        return f"{type(self.__cause__).__name__}: {first_line[:120]}"


class OutOfTime(BaseException):
    """It is no `Exception`, which the checks take for the edge of the operator's domain."""


NO_ANSWER = (Discarded, OperatorRaised, Mismatch)
"""What a run may end in at inputs that were only made to learn something."""


@contextmanager
def operator_errors() -> Iterator[None]:
    """Wrap one call of the operator. A `Mismatch`, as from a guarded kernel, stays a finding."""
    try:
        yield
    except Mismatch:
        raise
    except Exception as error:
        raise OperatorRaised from error


@contextmanager
def backward_errors(call: Call) -> Iterator[None]:
    """Wrap code that takes gradients. Only an error from inside a pass is the operator's."""
    try:
        yield
    except (Verdict, Discarded, OperatorRaised):
        raise
    except Exception as error:
        callers = {type(call.framework).__module__, call.function.__module__}
        frames = traceback.walk_tb(error.__traceback__.tb_next if error.__traceback__ else None)
        if any(frame.f_globals.get("__name__") in callers for frame, _ in frames):
            raise OperatorRaised from error
        raise


@dataclass(frozen=True)
class _TimedCall(Call):
    deadline: float = math.inf

    def tensors(self, changed: Mapping[int, Array]) -> list[Tensor]:
        _require_time(self.deadline)
        return super().tensors(changed)


def _require_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise OutOfTime


@dataclass(frozen=True)
class OpProperties:
    """What kind of function the operator is. A saved case keeps them, in this order."""

    pointwise: bool = False
    """Each output element depends on the inputs at its own place only."""
    uniform: bool = False
    """Pointwise, and by the same function at every place."""
    upcasts: bool = False
    """It computes the same function in float64."""
    input_scale: float = 1.0
    output_scale: float = 1.0
    gradient_scale: float = 1.0
    spanning: tuple[int, ...] = ()
    """The inputs of a pointwise operator that have the outputs' shape; the others are shared."""


@dataclass(frozen=True)
class OpUnderTest:
    call: Call
    """The operator, bound to the example."""
    reference: Evaluate | None = None
    """It takes arrays of any dtype, and may write to them. It raises `Discarded` to reject them."""
    writable: Collection[int] = ()
    wrt: Sequence[int] = ()
    constants: Sequence[float] = ()
    """Numbers that the operator was given or mentions: its thresholds may be among them."""
    eager: "OpUnderTest | None" = None
    """The uncompiled form, if this one is compiled."""
    properties: OpProperties = field(default_factory=OpProperties)

    def until(self, deadline: float) -> "OpUnderTest":
        """The same, but no run of the operator or the reference starts after the deadline."""

        def reference(arrays: Arrays) -> Outputs:
            _require_time(deadline)
            assert self.reference
            return self.reference(arrays)

        call = _TimedCall(**vars(self.call), deadline=deadline)
        return replace(self, call=call, reference=reference if self.reference else None)

    def at(self, arrays: Arrays) -> Call:
        return replace(self.call, inputs=arrays)

    def run(self, arrays: Arrays) -> Outputs:
        return self.run_on(self.at(arrays).tensors({}))

    def run_on(self, tensors: Sequence[Tensor]) -> Outputs:
        with operator_errors():  # An asynchronous operator raises when its result is read.
            outputs = self.call.function(tensors).items()
            return {name: np.array(self.call.framework.to_numpy(out)) for name, out in outputs}

    def expect(self, arrays: Arrays) -> Outputs:
        assert self.reference
        return self.reference([widen(array) for array in arrays])

    def upcast(self, arrays: Arrays) -> Outputs:
        """Run the uncompiled operator in float64."""
        try:
            with self.call.framework.double_precision():
                return (self.eager or self).run([widen(array) for array in arrays])
        except (OperatorRaised, Mismatch) as error:
            raise Discarded("the operator refuses it in float64") from error

    def flags(self, arrays: Arrays) -> tuple[Outputs | None, set[str]]:
        """Run the reference in the arrays' own dtypes, and note its floating-point flags."""
        assert self.reference
        raised: set[str] = set()
        with np.errstate(all="call", call=lambda flag, _: raised.add(flag.split()[0])):
            try:
                return self.reference([array.copy() for array in arrays]), raised
            except Discarded:
                return None, raised


def subject_for(
    fn: Callable[..., Any],
    ref: Callable[..., Any] | None,
    arguments: Arguments,
    kept: Collection[str] | None = None,
) -> OpUnderTest:
    """Bind an operator and its reference. `kept` names the outputs that count, if not all do."""
    call = arguments.bind()

    def with_numbers(arrays: Sequence[Tensor]) -> Outputs:
        """A function of NumPy arrays may give Python numbers, which count as outputs too."""
        found = leaves(fn(*arguments.rebuilt(arrays)), "out")
        kinds = np.ndarray | np.generic | Number
        return {path: np.asarray(leaf) for path, leaf in found if isinstance(leaf, kinds)}

    whole = with_numbers if type(call.framework) is NumPy else call.function

    def only_kept(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        return {name: output for name, output in whole(tensors).items() if name in (kept or ())}

    def reference(arrays: Arrays) -> Outputs:
        assert ref
        args = arguments.rebuilt(arrays, widen)
        try:
            result = ref(*args)
        except Exception as error:
            raise Discarded("the reference rejects it") from error
        return dict(_named_arrays(result, "out"))

    return OpUnderTest(
        replace(call, function=whole if kept is None else only_kept),
        reference if ref else None,
        constants=_constants(fn, arguments.rebuilt(call.templates)),
    )


def _constants(fn: Any, example: tuple[Any, ...]) -> list[float]:
    inner = getattr(fn, "func", fn)
    mentioned = [
        example,
        *(getattr(fn, name, None) or () for name in ("args", "keywords", "__defaults__")),
        getattr(getattr(inner, "__code__", None), "co_consts", ()),
    ]
    numbers = [leaf for _, leaf in leaves(mentioned) if type(leaf) in (int, float)]
    return [number for number in dict.fromkeys(numbers) if 1e-3 <= abs(number) <= 1e4][:8]


def _named_arrays(value: Any, path: str) -> Iterator[tuple[str, Array]]:
    """The arrays in a reference's result. A list of numbers stands for an array too."""
    if framework := framework_of(value):
        yield path, framework.to_numpy(value)
        return
    if all(isinstance(leaf, Number) for _, leaf in leaves(value)):
        with suppress(ValueError):  # A ragged list is no array.
            yield path, np.asarray(value)
    for step, item in (children(value) or {}).items():
        yield from _named_arrays(item, path + step)


def compiled_form(
    subject: OpUnderTest, fn: Callable[..., Any], arguments: Arguments
) -> OpUnderTest:
    framework, example = subject.call.framework, arguments.rebuilt(subject.call.templates)
    traced = sorted(set(arguments.positions))
    order = [traced.index(at) if at in traced else len(traced) + at for at in range(len(example))]
    constants = [None if at in traced else value for at, value in enumerate(example)]

    def compile_afresh() -> Callable[[list[Any]], Any]:
        def whole(given: list[Any]) -> Any:
            joined = [*given, *constants]
            return fn(*[joined[at] for at in order])

        return framework.compiled(whole)

    unused, programs = [compile_afresh()], {}

    def flat(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        key = tuple((tuple(tensor.shape), tensor.dtype) for tensor in tensors)
        if key not in programs:
            programs[key] = unused.pop() if unused else compile_afresh()
        args = arguments.rebuilt(tensors)
        found = leaves(programs[key]([args[at] for at in traced]), "out")
        return {path: leaf for path, leaf in found if framework.owns(leaf)}

    call = replace(subject.call, name=f"{subject.call.name} (compiled)", function=flat)
    return replace(subject, call=call, eager=subject)
