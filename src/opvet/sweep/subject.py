"""The operator under test, bound to its example and to its reference."""

import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from opvet.call.call import Call
from opvet.call.reference import Reference, TensorReference
from opvet.compare.precision import Array, is_inexact, widen
from opvet.findings import Mismatch, Verdict
from opvet.frameworks.protocol import Function, Tensor

Arrays: TypeAlias = Sequence[Array]
Outputs: TypeAlias = dict[str, Array]
Evaluate: TypeAlias = Callable[[Arrays], Outputs]


def most_elements(arrays: Iterable[Array]) -> int:
    return max(map(np.size, arrays), default=0)


def least_values(arrays: Arrays) -> dict[int, float]:
    floats = {at: array for at, array in enumerate(arrays) if is_inexact(array.dtype)}
    return {at: float(array.real.min(initial=0)) for at, array in floats.items()}


class Discarded(Exception):
    """Right cannot be told from wrong at this input. The message says why."""


class OperatorRaised(Exception):
    """The operator or its backward raised an error, which is this one's `__cause__`."""

    def __str__(self) -> str:
        first_line = str(self.__cause__).strip().partition("\n")[0]
        return f"{type(self.__cause__).__name__}: {first_line[:120]}"


class OutOfTime(BaseException):
    """The time limit has passed.

    This is not an `Exception`, because the checks take any of those for the edge of the operator's
    domain.
    """


NO_ANSWER = (Discarded, OperatorRaised, Mismatch)
"""A run may end in these at inputs that were made only to learn about the operator."""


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
        callers = (
            type(call.framework).__module__.removesuffix(".adapter"),
            call.function.__module__,
        )
        frames = traceback.walk_tb(error.__traceback__.tb_next if error.__traceback__ else None)
        if any(frame.f_globals.get("__name__", "").startswith(callers) for frame, _ in frames):
            raise OperatorRaised from error
        raise


@dataclass(frozen=True)
class OpProperties:
    """What kind of function the operator is. A saved case keeps these fields, in this order."""

    pointwise: bool = False
    """Whether each output element depends only on the input elements at its own position."""
    uniform: bool = False
    """Whether it is pointwise and applies the same function at every position."""
    upcasts: bool = False
    """Whether it computes the same function when it is given float64."""
    input_scale: float = 1.0
    output_scale: float = 1.0
    gradient_scale: float = 1.0
    spanning: tuple[int, ...] = ()
    """The inputs of a pointwise operator that have the outputs' shape; the others are shared."""


@dataclass(frozen=True)
class OpUnderTest:
    call: Call
    """The operator, bound to the example."""
    reference: Reference | None = None
    writable: Collection[int] = ()
    destroys: Collection[str] = ()
    """What else `inplace` lets the backward overwrite, such as its cotangent."""
    wrt: Sequence[int] = ()
    constants: Sequence[float] = ()
    """The numbers in the operator's arguments and code, which may include its thresholds."""
    least: Mapping[int, float] = field(default_factory=dict)
    """The least value of each floating input in the example, or 0. It may be a mask."""
    told: Collection[int] = ()
    """The lengths that it also gets as integer arguments. Axes of these lengths cannot vary."""
    eager: "OpUnderTest | None" = None
    """The uncompiled form, if this one is compiled."""
    properties: OpProperties = field(default_factory=OpProperties)
    rtol: float = 0.0
    """The relative error that the user allows on purpose."""
    dtypes: Mapping[str, str] = field(default_factory=dict)
    """The dtype of each output on the example."""

    @property
    def against(self) -> TensorReference | None:
        """The reference, if it takes tensors and so has gradients."""
        return self.reference if isinstance(self.reference, TensorReference) else None

    def through(self, function: Function) -> "OpUnderTest":
        """Return a copy that runs the operator through another function."""
        return replace(self, call=replace(self.call, function=function))

    def at(self, arrays: Arrays) -> Call:
        return replace(self.call, inputs=arrays)

    def run(self, arrays: Arrays) -> Outputs:
        return self.run_on(self.call.tensors({}, arrays))

    def run_on(self, tensors: Sequence[Tensor]) -> Outputs:
        with operator_errors():  # An asynchronous operator raises when its result is read.
            outputs = self.call.function(tensors).items()
            return {name: np.array(self.call.framework.to_numpy(out)) for name, out in outputs}

    def expect(self, arrays: Arrays) -> Outputs:
        """Run the reference in float64, and raise `Discarded` if it rejects the arrays."""
        assert self.reference
        return self._answer(self.reference.wide, arrays)

    def expect_narrow(self, arrays: Arrays) -> Outputs:
        """Run the reference in the arrays' own dtypes."""
        assert self.reference
        return self._answer(self.reference.narrow, arrays)

    def _answer(self, evaluate: Evaluate, arrays: Arrays) -> Outputs:
        try:
            return evaluate(arrays)
        except Exception as error:
            raise Discarded("the reference rejects it") from error

    def upcast(self, arrays: Arrays) -> Outputs:
        """Run the uncompiled operator in float64."""
        try:
            with self.call.framework.double_precision():
                return (self.eager or self).run([widen(array) for array in arrays])
        except (OperatorRaised, Mismatch) as error:
            raise Discarded("the operator refuses it in float64") from error

    def flags(self, arrays: Arrays) -> tuple[Outputs | None, set[str]]:
        """Run the reference in the arrays' own dtypes, and collect NumPy's floating-point flags."""
        assert self.reference
        raised: set[str] = set()
        with np.errstate(all="call", call=lambda flag, _: raised.add(flag.split()[0])):
            try:
                return self.expect_narrow(arrays), raised
            except Discarded:
                return None, raised
