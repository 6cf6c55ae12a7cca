"""Build an operator's host code, and call its shape inference and its tiling."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from opvet.ascend.chips import Chip
from opvet.ascend.host.building import HostSteps, second_compiler
from opvet.ascend.host.definition import Described, read_definition
from opvet.ascend.host.dtypes import dtype_named, kernel_type
from opvet.ascend.host.linking import link_host_code
from opvet.ascend.host.messages import free_choices, host_build_verdict, logged_errors
from opvet.ascend.host.node import Node, OperandSpecs, Refusal, Tiling, request_for
from opvet.ascend.host.server import Server
from opvet.ascend.host.sources import HostSources
from opvet.ascend.host.structs import FieldValue
from opvet.ascend.host.tiling_structs import TilingStructs
from opvet.files import shown
from opvet.findings import Inconclusive, UsageError
from opvet.toolchain.build import Built
from opvet.toolchain.compiler import find_compiler
from opvet.toolchain.events import Event
from opvet.toolchain.steps import link


class Host:
    """An operator's host code, for one chip.

    `infer` and `tile` raise `Mismatch` if the code crashes or hangs, and `Inconclusive` if it calls
    something that is not modelled. Later calls are not affected.
    """

    def __init__(
        self,
        folder: Path,
        chip: Chip,
        includes: Sequence[Path] = (),
        defines: Sequence[str] = (),
        timeout: float = 10,
    ) -> None:
        self._sources = HostSources(folder.resolve(), chip, [each.resolve() for each in includes])
        if not self._sources.files:
            raise UsageError(f"{shown(folder)} has no op_host folder with C++ sources in it.")
        steps, program = _build(self._sources, [f"-D{each}" for each in defines])
        self._server = Server(program, chip, timeout)
        self._declared, _ = self._server.ask(b"describe")
        self._described = self._own_definition(self._declared["definitions"])
        self.definition = read_definition(self._described, chip)
        if not self._described["has_tiling"]:
            raise UsageError(f"No file near {shown(folder)} registers the operator's tiling.")
        self._structs = TilingStructs(steps, self.definition.name, self._declared["structs"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.close()

    def infer(self, node: Node) -> OperandSpecs | Refusal | None:
        """Return the node's outputs with their shapes, or None if nothing infers them."""
        if not self._described["has_inference"]:
            return self._followed(node)
        blank = tuple(tuple(replace(x, shape=()) for x in group) for group in node.outputs)
        request = request_for("infer", self.definition, replace(node, outputs=blank))
        answer, events = self._server.ask(request)
        if answer["status"]:
            return _refusal("shape inference", events)
        shapes = map(tuple, answer["shapes"])
        return tuple(tuple(replace(x, shape=next(shapes)) for x in group) for group in blank)

    def tile(self, node: Node) -> Tiling | Refusal:
        answer, events = self._server.ask(request_for("tile", self.definition, node))
        if answer["status"]:
            return _refusal("tiling", events)
        if chosen := free_choices(events):
            raise Inconclusive(*chosen)
        key, declared = answer["key"], self._structs.declared_for(answer["key"])
        return Tiling(
            next(event.raw[0] for event in events if event.name == "data"),
            key,
            answer["blocks"],
            answer["workspace"],
            self.template_arguments(key),
            answer["struct"] or (declared.name if declared else ""),
            answer["needs_atomic"],
            answer["schedule_mode"],
        )

    @property
    def template_keys(self) -> tuple[int, ...]:
        """The keys for which CANN would instantiate a kernel that is a template."""
        return tuple(self._instances)

    @property
    def compared_words(self) -> list[str]:
        """The strings that the host code may compare a string attribute with."""
        return self._sources.compared_words

    def template_arguments(self, key: int) -> tuple[str, ...] | None:
        if key not in self._instances:
            return None if self._instances else ()
        words = self._instances[key]["arguments"]
        return tuple(kernel_type(dtype_named(x)) if x.startswith("DT_") else x for x in words)

    def tiling_header(self, key: int) -> list[Path]:
        """Return the header that CANN would generate for a kernel that names no struct."""
        return self._structs.kernel_header(key, self._instances.get(key, {}).get("struct", ""))

    def fields(self, tiling: Tiling) -> dict[str, FieldValue]:
        """Return the fields of the tiling data by name, or none if its struct cannot be found."""
        layout = self._structs.layout(tiling.struct)
        return layout.values(tiling.data) if layout else {}

    def _own_definition(self, definitions: Sequence[Described]) -> Described:
        """Return the only definition, or else the one that the folder is named after."""
        folder = self._sources.operator
        named = [x for x in definitions if x["name"].lower() == folder.name.replace("_", "")]
        if named or len(definitions) == 1:
            return (named or definitions)[0]
        found = ", ".join(each["name"] for each in definitions) or "none"
        raise UsageError(
            f"{shown(folder)} should register one operator by OP_ADD. It has: {found}."
        )

    def _followed(self, node: Node) -> OperandSpecs | None:
        """Return the outputs with the shapes of the inputs that they follow, if all follow one."""
        names = [operand.name for operand in self.definition.inputs]
        outputs = []
        for operand, group in zip(self.definition.outputs, node.outputs, strict=True):
            if operand.shape_follows not in names:
                return None
            pairs = zip(group, node.inputs[names.index(operand.shape_follows)], strict=False)
            outputs.append(tuple(replace(own, shape=leader.shape) for own, leader in pairs))
        return tuple(outputs)

    @cached_property
    def _instances(self) -> dict[int, Described]:
        """The template instances by key, from the kernel's own header and not another chip's."""
        for file, instances in self._declared["templates"].items():
            if Path(file).resolve() == self._sources.key_header:
                return {each["key"]: each for each in instances}
        return {}


def _build(sources: HostSources, defines: Sequence[str]) -> tuple[HostSteps, Path]:
    steps = HostSteps(find_compiler(), sources, defines)
    if (built := _link(steps)).path:
        return steps, built.path
    if other := second_compiler(steps.compiler, built.log):
        steps = replace(steps, compiler=other)
        if program := _link(steps).path:
            return steps, program
    raise host_build_verdict(built.log)


def _link(steps: HostSteps) -> Built:
    title, objects = steps.sources.operator.name, [*steps.objects, *steps.server]
    return link_host_code(
        steps, objects, lambda inputs: link(steps.compiler, title, [*inputs, "-ldl"])
    )


def _refusal(function: str, events: Sequence[Event]) -> Refusal:
    logged = logged_errors(events)
    return logged if logged.places else Refusal(f"The {function} failed, and logged no reason.")
