"""Plan, fill and launch one call of an operator in one combination of dtypes."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from opvet.ascend.host import Operand, Refusal
from opvet.ascend.runtime import Execution, Plan, Runtime, Shape, Tensors, numpy_dtype
from opvet.ascend.sweep.forms import Form, Lengths
from opvet.ascend.sweep.values import LONG_PERIOD, SHORT_PERIOD, filled
from opvet.compare.precision import Array
from opvet.findings import Finding, UsageError, Verdict

MOST_STEPS = 16_000_000
"""A launch is stopped after this many calls into the model, which is some seconds of work."""


@dataclass(frozen=True)
class Trial:
    form: Form
    lengths: Lengths
    plan: Plan | None
    """The plan is None if the host code crashed."""
    findings: list[Finding]
    tensors: Tensors = field(default_factory=dict)
    execution: Execution = field(default_factory=lambda: Execution([]))

    @property
    def results(self) -> list[tuple[str, Array]]:
        """The tensors that the kernel has produced, with their names."""
        results = self.execution.results
        used = [name for name in results if name not in self.form.unused]
        return [
            (f"{name}[{at}]" if len(results[name]) > 1 else name, array)
            for name in used
            for at, array in enumerate(results[name])
        ]


def largest(plan: Plan) -> int:
    """Return the number of elements in the largest tensor of a plan."""
    operands = (*plan.node.inputs, *plan.node.outputs)
    return max((math.prod(each.shape) for specs in operands for each in specs), default=1)


class TrialRunner:
    """It runs trials in one combination of dtypes, and remembers their plans."""

    def __init__(self, runtime: Runtime, combination: int) -> None:
        self.runtime, self.combination, self.definition = runtime, combination, runtime.definition
        self.keys: Counter[int] = Counter()
        """The number of launches with each tiling key."""
        self._plans: dict[tuple[str, Lengths], Plan | Refusal | Finding] = {}
        self._has_hung = False

    def plan(self, form: Form, lengths: Lengths) -> Plan | Refusal | Finding:
        """Return the host code's answer, or a finding if it crashed or is unsupported."""
        key = str(form), lengths
        if key not in self._plans:
            if self._has_hung:  # Each further hang would cost as much.
                return Refusal("The host code has hung on another shape.", ())
            self._plans[key] = plan = self._planned(form, lengths)
            self._has_hung = isinstance(plan, Finding) and plan.kind == "timeout"
        return self._plans[key]

    def run(self, form: Form, lengths: Lengths, period: int = SHORT_PERIOD) -> Trial | None:
        """Launch a form at these lengths, or return None if the host code refuses them."""
        plan = self.plan(form, lengths)
        if not isinstance(plan, Plan):
            return Trial(form, lengths, None, [plan]) if isinstance(plan, Finding) else None
        return self.run_on(form, lengths, plan, self.inputs(form, lengths, plan, period))

    def run_on(
        self,
        form: Form,
        lengths: Lengths,
        plan: Plan,
        tensors: Tensors,
        updated: Collection[str] = (),
    ) -> Trial:
        try:
            done = self.runtime.execute(plan, tensors, {*updated, *form.updated}, MOST_STEPS)
        except Verdict as verdict:
            return Trial(form, lengths, plan, verdict.findings)
        except UsageError as misfit:
            return Trial(form, lengths, plan, [Finding("usage", str(misfit))])
        self.keys[plan.tiling.key] += 1
        gaps = [finding for name, finding in done.gaps.items() if name not in form.unused]
        return Trial(form, lengths, plan, [*done.findings, *gaps], tensors, done)

    def inputs(self, form: Form, lengths: Lengths, plan: Plan, period: int) -> Tensors:
        """Return the input tensors, and those of any output that the form gives initial values."""
        operands = self.definition.inputs + self.definition.outputs
        specs = (*plan.node.inputs, *plan.node.outputs)
        return {
            operand.name: self._tensors(form, lengths, operand, [x.shape for x in given], period)
            for operand, given in zip(operands, specs, strict=True)
            if operand in self.definition.inputs or operand.name in (*form.values, *form.ranges)
        }

    def _planned(self, form: Form, lengths: Lengths) -> Plan | Refusal | Finding:
        shapes = form.shapes_at(self.definition, lengths)
        if any(size < 1 for given in shapes.values() for shape in given for size in shape):
            return Refusal("A tensor is empty.", ())
        values = {
            each.name: self._tensors(form, lengths, each, shapes[each.name], LONG_PERIOD)
            for each in self.definition.inputs
            if each.is_value_dependent and each.name in shapes
        }
        attributes = form.attributes_at(self.definition, lengths)
        try:
            return self.runtime.plan(self.combination, shapes, values, attributes)
        except Verdict as verdict:
            crash = verdict.findings[0]
            sizes = ", ".join(f"{name}: {' and '.join(map(str, x))}" for name, x in shapes.items())
            return replace(crash, message=f"{crash.message}\n  in the host code, with {sizes}")

    def _tensors(
        self, form: Form, lengths: Lengths, operand: Operand, shapes: list[Shape], period: int
    ) -> list[Array]:
        dtype = np.dtype(numpy_dtype(operand.dtypes[self.combination]))
        # An input that the tiling reads must have the values that the tiling saw.
        period = LONG_PERIOD if operand.is_value_dependent else period
        return [
            filled(form, lengths, operand.name, shape, dtype, period, number)
            for number, shape in enumerate(shapes)
        ]
