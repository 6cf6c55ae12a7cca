"""Read what an operator's `OpDef` class declares for one chip."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from opvet.ascend.chips import Chip, known_chip
from opvet.ascend.host.dtypes import dtype_named, enumerator_of, kernel_type
from opvet.findings import UsageError

AttributeValue = bool | int | float | str | tuple[float, ...] | tuple[tuple[int, ...], ...]
Described = Mapping[str, Any]
"""An object of the JSON that `support/definition.cpp` writes."""


@dataclass(frozen=True)
class Operand:
    """An input or an output."""

    name: str
    presence: Literal["required", "optional", "dynamic"]
    dtypes: tuple[str, ...]
    """The operand's dtype in each combination of the definition. `formats` is indexed alike."""
    formats: tuple[str, ...]
    is_value_dependent: bool = False
    """Whether the host code reads the operand's data."""
    is_scalar: bool = False
    initial_value: float | None = None
    """The value that the runtime fills an output with before the launch, if any."""
    shape_follows: str = ""
    """The input whose shape an output takes if the operator has no shape inference."""


@dataclass(frozen=True)
class Attribute:
    name: str
    type: Literal[
        "bool", "int", "float", "string", "list_bool", "list_int", "list_float", "list_list_int"
    ]
    is_required: bool
    default: AttributeValue | None


@dataclass(frozen=True)
class Definition:
    name: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    """An output that has an input's name is that input, changed in place."""
    attributes: tuple[Attribute, ...]
    chips: tuple[str, ...]
    settings: Mapping[str, str] = field(hash=False)
    """The chip's `ExtendCfgInfo`, such as "opFile.value"."""

    @property
    def combinations(self) -> int:
        return max((len(each.dtypes) for each in (*self.inputs, *self.outputs)), default=0)

    def kernel_defines(self, combination: int) -> list[str]:
        """Return the macros with which CANN would compile the kernel for one combination."""
        defines = {}
        for operand in (*self.outputs, *self.inputs):
            name, dtype = operand.name.upper(), operand.dtypes[combination]
            defines[f"DTYPE_{name}"] = kernel_type(dtype)
            defines[f"ORIG_DTYPE_{name}"] = enumerator_of(dtype)
            defines[f"FORMAT_{name}"] = f"FORMAT_{operand.formats[combination]}"
        return [f"{name}={value}" for name, value in defines.items()]


def read_definition(described: Described, chip: Chip) -> Definition:
    config = _config_for(described, chip)
    inputs, outputs = (_amended(described[side], config[side]) for side in ("inputs", "outputs"))
    for at in described["value_dependent"]:
        if at < len(inputs):
            inputs[at]["is_value_dependent"] = True
    operands = _operands(described["name"], [*inputs, *outputs])
    return Definition(
        described["name"],
        tuple(operands[: len(inputs)]),
        tuple(operands[len(inputs) :]),
        tuple(_attribute(each) for each in described["attributes"]),
        tuple(each["chip"] for each in described["configs"]),
        config["settings"],
    )


def _config_for(described: Described, chip: Chip) -> Described:
    configs: list[Described] = described["configs"]
    for config in configs:
        if (declared := known_chip(config["chip"])) and declared.family == chip.family:
            return config
    others = ", ".join(config["chip"] for config in configs) or "none"
    raise UsageError(
        f"{described['name']} is not declared for {chip.family}. "
        f"Give --soc one of the chips that its AddConfig names: {others}."
    )


def _amended(operands: Sequence[Described], changes: Sequence[Described]) -> list[dict[str, Any]]:
    """Apply a chip's own configuration to the operands of the general definition."""
    by_name = {each["name"]: dict(each) for each in operands}
    for change in changes:
        by_name.setdefault(change["name"], {}).update(change)
    return list(by_name.values())


def _operands(operator: str, listed: Sequence[Described]) -> list[Operand]:
    for each in listed:
        if not (each.get("dtypes") or each.get("dtypes_follow")):
            raise UsageError(f"The definition of {operator} gives {each['name']} no DataType.")
    columns = _combinations(listed)
    return [
        Operand(
            each["name"],
            each.get("presence", "required"),
            tuple(map(dtype_named, columns[at, "dtypes"])),
            tuple(columns[at, "formats"]),
            each.get("is_value_dependent", False),
            each.get("is_scalar", False),
            each.get("initial_values", [None])[0],
            each.get("shape_follows", ""),
        )
        for at, each in enumerate(listed)
    ]


def _combinations(operands: Sequence[Described]) -> dict[tuple[int, str], list[str]]:
    """Return the dtypes and the formats of each operand, as the columns of one table.

    The lists of `DataType` and `Format` are read side by side. Those of `DataTypeList` and
    `FormatList` are combined with every row. An operand that follows another shares its column.
    """
    lists = {
        (at, what): each.get(what) or ["ND"]
        for at, each in enumerate(operands)
        for what in ("dtypes", "formats")
        if f"{what}_follow" not in each
    }
    free = [(at, what) for at, what in lists if operands[at].get(f"{what}_combine")]
    aligned = {key: values for key, values in lists.items() if key not in free}
    rows = [
        {key: values[min(row, len(values) - 1)] for key, values in aligned.items()}
        | dict(zip(free, chosen, strict=True))
        for row in range(max(map(len, aligned.values()), default=1))
        for chosen in itertools.product(*(lists[key] for key in free))
    ]
    names = [each["name"] for each in operands]
    columns: dict[tuple[int, str], list[str]] = {}
    for at, what in itertools.product(range(len(operands)), ("dtypes", "formats")):
        if (leader := operands[at].get(f"{what}_follow")) is None:
            columns[at, what] = [row[at, what] for row in rows]
        elif leader in names[:at]:
            columns[at, what] = columns[names.index(leader), what]
        else:
            raise UsageError(f"{names[at]} follows {leader}, which is no earlier input.")
    return columns


def _attribute(described: Described) -> Attribute:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return Attribute(
        described["name"],
        described.get("type", "int"),
        described.get("is_required", True),
        frozen(described.get("default")),
    )
