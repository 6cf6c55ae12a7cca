"""The operator under a sweep, with everything that can say what it ought to give."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import TypeAlias

import numpy as np

from opvet.compare.precision import Array, is_inexact, precision, widen
from opvet.findings import Inconclusive, Mismatch
from opvet.frameworks.call import Call
from opvet.frameworks.protocol import Tensor

Arrays: TypeAlias = Sequence[Array]
Outputs: TypeAlias = dict[str, Array]
Evaluate: TypeAlias = Callable[[Arrays], Outputs]


class Aside(Exception):
    """An input at which right cannot be told from wrong. The text says why."""


class Refused(Exception):
    """The operator raised an error, which is an honest answer to an edge input."""


class OutOfTime(BaseException):
    """Not an `Exception`, which the checks take for the edge of the operator's domain."""


@dataclass(frozen=True)
class _Timed(Call):
    deadline: float = math.inf

    def tensors(self, changed: Mapping[int, Array]) -> list[Tensor]:
        if time.monotonic() > self.deadline:
            raise OutOfTime
        return super().tensors(changed)


@contextmanager
def loudly() -> Iterator[None]:
    """Around runs of the operator. A `Mismatch`, as from a guarded kernel, stays a finding."""
    try:
        yield
    except (Mismatch, Aside, Refused):
        raise
    except Inconclusive as doubt:
        raise Aside("inconclusive") from doubt
    except Exception as error:
        first = next((line.strip() for line in str(error).splitlines() if line.strip()), "")
        raise Refused(f"{type(error).__name__}: {first[:120]}") from error


@dataclass(frozen=True)
class OpUnderTest:
    call: Call
    """Bound to the example."""
    reference: Evaluate | None = None
    """Takes arrays of any dtype, and may write to them."""
    writable: Collection[int] = ()
    wrt: Sequence[int] = ()
    constants: Sequence[float] = ()
    """Numbers that the operator was given or mentions: its thresholds may be among them."""
    eager: "OpUnderTest | None" = None
    """The uncompiled form, if this one is compiled."""

    def until(self, deadline: float) -> "OpUnderTest":
        """The same, but no run of the operator or the reference starts after the deadline."""

        def reference(arrays: Arrays) -> Outputs:
            if time.monotonic() > deadline:
                raise OutOfTime
            assert self.reference
            return self.reference(arrays)

        parts = {each.name: getattr(self.call, each.name) for each in fields(Call)}
        timed = reference if self.reference else None
        return replace(self, call=_Timed(**parts, deadline=deadline), reference=timed)

    def at(self, arrays: Arrays) -> Call:
        return replace(self.call, inputs=arrays)

    def run(self, arrays: Arrays) -> Outputs:
        with loudly():
            return {name: np.array(each) for name, each in self.at(arrays).run({}).items()}

    def expect(self, arrays: Arrays) -> Outputs:
        assert self.reference
        try:
            return self.reference([widen(array) for array in arrays])
        except Exception as error:
            raise Aside("the reference rejects it") from error

    def twin(self, arrays: Arrays) -> Outputs:
        """The uncompiled operator in float64."""
        try:
            with self.call.framework.double_precision():
                return (self.eager or self).run([widen(array) for array in arrays])
        except (Refused, Mismatch) as error:
            raise Aside("the operator refuses it in float64") from error

    def flags(self, arrays: Arrays) -> tuple[Outputs | None, set[str]]:
        """The reference in the arrays' own dtypes, and the floating-point flags that it raises."""
        assert self.reference
        raised: set[str] = set()
        with np.errstate(all="call", call=lambda flag, _: raised.add(flag.split()[0])):
            try:
                return self.reference([array.copy() for array in arrays]), raised
            except Exception:
                return None, raised


def is_narrow(arrays: Arrays) -> bool:
    return any(is_inexact(each.dtype) and precision(each.dtype).bits < 64 for each in arrays)
