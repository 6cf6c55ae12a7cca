"""Call an operator's folder as a function of NumPy arrays, with its own tiling."""

import os
import sys
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from opvet.ascend.chips import DEFAULT_SOC, chip_named
from opvet.ascend.host import Operand, Refusal
from opvet.ascend.kernel import build_options
from opvet.ascend.messages import verdict_of
from opvet.ascend.runtime import Runtime, numpy_dtype
from opvet.compare.precision import Array
from opvet.findings import UsageError
from opvet.native.arguments import Buffer, In, returned
from opvet.process.program import time_limit

__tracebackhide__ = True


class Operator:
    """An operator with `op_host` and `op_kernel` folders, run as CANN's runtime would run it.

    Call it with its inputs, in order or by name, and its attributes by name. An input is an array,
    None if it is absent, or a list if it is dynamic. It returns the outputs. It raises `ValueError`
    if the operator refuses the call, and `Mismatch` if the kernel breaks a rule of the hardware.
    """

    def __init__(
        self,
        folder: str | PathLike[str],
        *,
        includes: Sequence[str | PathLike[str]] = (),
        defines: Mapping[str, object] | None = None,
        soc: str = DEFAULT_SOC,
        timeout: float = 10,
    ) -> None:
        self.path = Path(folder).resolve()
        if not (self.path / "op_kernel").is_dir():
            raise UsageError(f"{folder} has no op_kernel folder. Give an operator's folder.")
        options = chip_named(soc), *build_options(includes, defines), time_limit(timeout)
        self._start = partial(Runtime, self.path, *options)
        self._runtime, self._owner, self._lock = self._start(), os.getpid(), threading.Lock()
        self._definition = self._runtime.definition
        self.__name__ = self.path.name

    def __repr__(self) -> str:
        return f"Operator({str(self.path)!r})"

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Run the operator. An `Out` or `InOut` under an output's name sets its shape and dtype."""
        if self._owner != os.getpid():  # A fork must not talk to its parent's processes.
            self._runtime, self._owner, self._lock = self._start(), os.getpid(), threading.Lock()
        buffers = self._buffers(inputs, named)
        attributes = {name: value for name, value in named.items() if name not in buffers}
        present = {name: given for name, given in buffers.items() if given}
        outputs = [each.name for each in self._definition.outputs]
        updated = [name for name, given in present.items() if given[0].is_output or not outputs]
        with self._lock:
            results = self._run(present, attributes, updated)
        operands = self._definition.inputs + self._definition.outputs
        lists = {each.name for each in operands if each.presence == "dynamic"}
        named_results: dict[str, Any] = dict.fromkeys([*outputs, *updated])
        named_results |= {name: x if name in lists else x[0] for name, x in results.items()}
        return returned(list(named_results.values()))

    def close(self) -> None:
        """End the operator's processes now, and not only when it is garbage collected."""
        self._runtime.close()

    def _run(
        self, buffers: Mapping[str, list[Buffer]], attributes: Mapping[str, Any], updated: list[str]
    ) -> dict[str, list[Array]]:
        """Tile and launch. An optional output that the kernel does not write is left out."""
        shapes = {name: [each.shape for each in given] for name, given in buffers.items()}
        tensors = {
            name: [each.values for each in given if each.values is not None]
            for name, given in buffers.items()
        }
        if any(0 in shape for given in shapes.values() for shape in given):
            raise ValueError(f"{self.__name__} expects no empty tensor, for which no kernel runs.")
        plan = self._runtime.plan(self._combination(buffers), shapes, tensors, attributes)
        if isinstance(plan, Refusal):
            raise ValueError(f"{self.__name__} refuses the call: {plan.reason}")
        done = self._runtime.execute(plan, tensors, updated)
        optional = {each.name for each in self._definition.outputs if each.presence == "optional"}
        absent = optional.intersection(done.untouched)
        gaps = [finding for name, finding in done.gaps.items() if name not in absent]
        if findings := done.findings or gaps:
            raise verdict_of([*findings[:-1], self._runtime.described(findings[-1], plan)])
        sys.stdout.write(done.printed)
        return {name: arrays for name, arrays in done.results.items() if name not in absent}

    def _buffers(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, list[Buffer]]:
        definition = self._definition
        names = [each.name for each in definition.inputs]
        given = dict(zip(names, inputs, strict=False))
        operands = {each.name: each for each in definition.outputs + definition.inputs}
        usage = f"{self.__name__}({', '.join(names)})"
        if len(inputs) > len(names) or given.keys() & named.keys():
            raise UsageError(f"{usage} was given too many inputs. Attributes go by name.")
        given |= {name: value for name, value in named.items() if name in operands}
        for each in definition.inputs:
            if each.presence == "required" and given.get(each.name) is None:
                raise UsageError(f"{usage} was not given {each.name}.")
        return {name: _buffers_of(operands[name], value) for name, value in given.items()}

    def _combination(self, buffers: Mapping[str, list[Buffer]]) -> int:
        """Return the first combination in the definition that has the dtypes of the call."""
        operands = self._definition.inputs + self._definition.outputs
        given = [(each, x.dtype) for each in operands for x in buffers.get(each.name, ())]
        for at in range(self._definition.combinations):
            is_usable = all(numpy_dtype(each.dtypes[at]) for each in self._definition.outputs)
            if is_usable and all(each.dtypes[at] == dtype.name for each, dtype in given):
                return at
        listed = ", ".join(dict.fromkeys(f"{each.name}: {dtype}" for each, dtype in given))
        raise ValueError(f"{self.__name__} expects dtypes that it declares, and not {listed}.")


def _buffers_of(operand: Operand, value: Any) -> list[Buffer]:
    if value is None:
        return []
    if (operand.presence == "dynamic") != isinstance(value, list | tuple):
        wanted = "a list of arrays" if operand.presence == "dynamic" else "one array"
        raise UsageError(f"{operand.name} takes {wanted}, not a {type(value).__name__}.")
    listed = value if operand.presence == "dynamic" else [value]
    return [each if isinstance(each, Buffer) else In(each) for each in listed]
