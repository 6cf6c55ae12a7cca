"""Run an operator as CANN's runtime does: infer the shapes, tile, allocate and launch."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from opvet.ascend.chips import Chip
from opvet.ascend.host import Host, Node, Operand, Refusal, TensorSpec, Tiling
from opvet.ascend.launcher import Access, Allocation, Launch, Launched
from opvet.ascend.variants import Variants
from opvet.compare.patterns import shape_text
from opvet.compare.precision import Array, DType
from opvet.findings import Finding, Mismatch
from opvet.native.arguments import Out
from opvet.native.binding import Named
from opvet.native.inspection import unwritten

Shape: TypeAlias = tuple[int, ...]
Tensors: TypeAlias = Mapping[str, Sequence[Array]]
"""The tensors of each operand. An absent operand has none, and a dynamic one may have several."""

# A tiling takes microseconds. One that takes this long has hung, however long a kernel may run.
_HOST_SECONDS = 10
# A kernel may copy a larger struct than the tiling has filled. The runtime's buffer has room.
_TILING_SLACK = 4096
# A message shows this many of the tiling's fields, and this many elements of an array among them.
_SHOWN_FIELDS, _SHOWN_ELEMENTS = 24, 4


@dataclass(frozen=True)
class Plan:
    """A call of an operator that its host code has accepted, with the resulting tiling."""

    combination: int
    node: Node
    tiling: Tiling


@dataclass(frozen=True)
class Execution:
    """The outcome of launching a plan. It has no results if the kernel did not finish."""

    findings: list[Finding]
    """The rules of the hardware that were broken."""
    notes: list[Finding] = field(default_factory=list)
    results: dict[str, list[Array]] = field(default_factory=dict)
    """The tensors of each output, and of each input that the kernel may update."""
    gaps: dict[str, Finding] = field(default_factory=dict)
    """A finding for each output that is not completely written."""
    untouched: list[str] = field(default_factory=list)
    """The outputs that are not written at all."""
    steps: int = 0
    printed: str = ""
    is_idle: bool = False
    """Whether every result still holds its initial values."""


def numpy_dtype(name: str) -> DType | None:
    """Return NumPy's dtype, or None if there is none or the chip packs elements into a byte."""
    known = getattr(np, "bool_" if name == "bool" else name, None) or getattr(ml_dtypes, name, None)
    is_packed = re.match(r"u?int[124]$|float[46]_", name)
    return np.dtype(known) if known and not is_packed else None


class Runtime:
    """An operator's host code and kernel. `close` ends their processes."""

    def __init__(
        self,
        folder: Path,
        chip: Chip,
        includes: Sequence[Path],
        defines: Sequence[str],
        timeout: float,
    ) -> None:
        __tracebackhide__ = True
        self.host = Host(folder, chip, includes, defines, min(timeout, _HOST_SECONDS))
        self.definition = self.host.definition
        self.has_inference = True
        """This becomes false once the operator has turned out to have no shape inference."""
        self._variants = Variants(folder, self.host, chip, includes, defines, timeout)

    def close(self) -> None:
        self._variants.close()
        self.host.close()

    def plan(
        self,
        combination: int,
        shapes: Mapping[str, Sequence[Shape]],
        values: Tensors,
        attributes: Mapping[str, Any],
    ) -> Plan | Refusal:
        """Infer the output shapes and tile, or return the host code's refusal.

        `shapes` has the inputs that are present, and any outputs that are not to be inferred.
        `values` needs only the inputs that the host code reads. A crash in that code raises
        `Mismatch`.
        """
        __tracebackhide__ = True

        def specs(operand: Operand, given: Sequence[Shape]) -> tuple[TensorSpec, ...]:
            kind = operand.dtypes[combination], operand.formats[combination]
            known = values.get(operand.name, ()) if operand.is_value_dependent else ()
            data = (each.tobytes() for each in known)
            return tuple(TensorSpec(shape, *kind, next(data, None)) for shape in given)

        inputs, outputs = self.definition.inputs, self.definition.outputs
        node = Node(
            tuple(specs(each, shapes.get(each.name, ())) for each in inputs),
            tuple(specs(each, self._assumed(each, shapes)) for each in outputs),
            attributes,
        )
        if any(each.name not in shapes for each in outputs):
            if isinstance(inferred := self.host.infer(node), Refusal):
                return inferred
            self.has_inference = inferred is not None
            kept = zip(outputs, node.outputs, inferred or node.outputs, strict=True)
            node = replace(node, outputs=tuple(a if x.name in shapes else b for x, a, b in kept))
        for operand, tensors in zip(outputs, node.outputs, strict=True):
            if any(size < 0 for each in tensors for size in each.shape):
                return Refusal(f"The shape of {operand.name} depends on the data.", ())
            if any(0 in each.shape for each in tensors):
                return Refusal(f"{operand.name} would be empty, and then no kernel runs.", ())
        tiling = self.host.tile(node)
        return tiling if isinstance(tiling, Refusal) else Plan(combination, node, tiling)

    def execute(
        self, plan: Plan, tensors: Tensors, updated: Collection[str] = (), most_steps: int = 0
    ) -> Execution:
        """Launch the kernel of a plan.

        `tensors` has the inputs and any initial values of outputs. `updated` names the inputs that
        the kernel may write to. If the kernel does not build, the verdict on that is raised.
        """
        __tracebackhide__ = True
        tiling = plan.tiling
        if tiling.template_arguments is None:
            message = f"The tiling sets key {tiling.key}, for which ASCENDC_TPL_SEL has no kernel."
            raise Mismatch(Finding("structure", message))
        memory = _Memory()
        inputs, outputs = self.definition.inputs, self.definition.outputs
        writable = {*updated, *(each.name for each in outputs)}
        for operand in inputs:
            access = Access.UPDATE if operand.name in writable else Access.READ
            arrays = tensors.get(operand.name, ())
            memory.pass_operand(operand, [Allocation.holding("", access, x) for x in arrays])
        for operand, specs in zip(outputs, plan.node.outputs, strict=True):
            memory.pass_operand(operand, _outputs(operand, specs, tensors.get(operand.name, ())))
        data = np.frombuffer(tiling.data + bytes(_TILING_SLACK), np.uint8)
        memory.pass_plainly(Allocation.workspace("workspace", tiling.workspace))
        memory.pass_plainly(Allocation.holding("tiling", Access.READ, data))
        launch = Launch(tiling.blocks, tiling.key, memory.allocations, memory.words)
        launch = replace(launch, is_padded=True, most_steps=most_steps)
        return self._execution(memory, self._variants.launch(plan.combination, tiling, launch))

    def described(self, finding: Finding, plan: Plan) -> Finding:
        """Return the finding with the plan's tensors, attributes and tiling in its message."""
        definition, node, tiling = self.definition, plan.node, plan.tiling
        operands = (*definition.inputs, *definition.outputs), (*node.inputs, *node.outputs)
        tensors = {
            operand.name: f"{specs[0].dtype} {' and '.join(shape_text(x.shape) for x in specs)}"
            for operand, specs in zip(*operands, strict=True)
            if specs
        }
        given = [f"{name}: {text}" for name, text in tensors.items()]
        given += [f"{name}={value!r}" for name, value in node.attributes.items()]
        fields = [f"{name}={_brief(value)}" for name, value in self.host.fields(tiling).items()]
        blocks = "1 block" if tiling.blocks == 1 else f"{tiling.blocks} blocks"
        launch = [f"key {tiling.key}", blocks, *_first(fields, _SHOWN_FIELDS)]
        lines = f"\n  with {', '.join(given)}\n  tiling: {', '.join(launch)}"
        return replace(finding, message=finding.message + lines)

    def _assumed(self, output: Operand, shapes: Mapping[str, Sequence[Shape]]) -> Sequence[Shape]:
        """Return an output's shapes before inference: those of the first input of its kind."""
        if output.name in shapes:
            return shapes[output.name]
        present = [each for each in self.definition.inputs if shapes.get(each.name)]
        is_list = output.presence == "dynamic"
        alike = [each for each in present if (each.presence == "dynamic") == is_list] or present
        return shapes[alike[0].name][: None if is_list else 1] if alike else [(1,)]

    def _execution(self, memory: "_Memory", done: Launched) -> Execution:
        firsts = (memory.allocations[number].values for number in done.results)
        is_idle = all(
            first is not None and first.tobytes() == result.tobytes()
            for first, result in zip(firsts, done.results.values(), strict=True)
        )
        execution = Execution(
            done.findings, done.notes, steps=done.steps, printed=done.printed, is_idle=is_idle
        )
        for name, numbers in memory.numbers.items():
            if numbers and numbers[0] in done.results:
                execution.results[name] = [done.results[each] for each in numbers]
            gaps = {each: done.unwritten[each] for each in numbers if each in done.unwritten}
            for number, places in gaps.items():
                execution.gaps.setdefault(name, self._gap(memory, number, places))
            if gaps and sum(map(len, gaps.values())) == sum(done.results[x].size for x in numbers):
                execution.untouched.append(name)
        return execution

    def _gap(self, memory: "_Memory", number: int, places: Array) -> Finding:
        output = memory.allocations[number]
        named = Named(Out(output.shape, output.dtype), number, output.name)
        return unwritten(self.definition.name, named, places, is_argument=False)


class _Memory:
    """The allocations of one launch, and the word for each of the kernel's parameters."""

    def __init__(self) -> None:
        self.allocations: list[Allocation] = []
        self.words: list[str] = []
        self.numbers: dict[str, list[int]] = {}

    def pass_plainly(self, allocation: Allocation) -> None:
        self.words.append(f"@{self._add(allocation)}")

    def pass_operand(self, operand: Operand, tensors: Sequence[Allocation]) -> None:
        """Add an operand's parameter. An output with an input's name shares that input's memory."""
        name, is_list = operand.name, operand.presence == "dynamic"
        if not self.numbers.get(name):
            names = [f"{name}[{at}]" for at in range(len(tensors))] if is_list else [name]
            named = (replace(x, name=title) for x, title in zip(tensors, names, strict=False))
            self.numbers[name] = list(map(self._add, named))
        numbers = self.numbers[name]
        if is_list:
            words = _list_words([self.allocations[each].shape for each in numbers], numbers)
            self.pass_plainly(Allocation.holding(f"the list {name}", Access.LIST, words))
        else:
            self.words.append(f"@{numbers[0]}" if numbers else "null")

    def _add(self, allocation: Allocation) -> int:
        self.allocations.append(allocation)
        return len(self.allocations) - 1


def _outputs(
    operand: Operand, specs: Sequence[TensorSpec], first: Sequence[Array]
) -> list[Allocation]:
    blank = [Allocation("", Access.WRITE, x.shape, np.dtype(numpy_dtype(x.dtype))) for x in specs]
    if not first and operand.initial_value is not None:
        first = [np.full(each.shape, operand.initial_value, each.dtype) for each in blank]
    return [Allocation.holding("", Access.UPDATE, each) for each in first] or blank


def _list_words(shapes: Sequence[Shape], numbers: Sequence[int]) -> Array:
    """Return the descriptor of a list of tensors, laid out as `lists.h` describes."""
    entries = [(len(shape) | at << 32, *(shape or (0,))) for at, shape in enumerate(shapes)]
    words = [word for entry in entries for word in entry]
    return np.array([8 * (1 + len(words)), *words, *numbers], np.uint64)


def _brief(value: object) -> str:
    if not isinstance(value, list):
        return f"{value:g}" if isinstance(value, float) else str(value)
    return f"[{', '.join(_first(list(map(_brief, value)), _SHOWN_ELEMENTS))}]"


def _first(texts: list[str], count: int) -> list[str]:
    return texts if len(texts) <= count else [*texts[:count], "..."]
