"""Convert a finding to JSON data, and back. docs/reference/cli.md gives the format."""

import math
from dataclasses import asdict, replace
from typing import Any

import msgspec

from opvet.findings import Element, Finding

_NUMBERS = ("actual", "expected", "bound")


def finding_to_json(finding: Finding) -> dict[str, Any]:
    """Convert a finding, and leave out its empty fields."""
    data = {name: value for name, value in asdict(finding).items() if value}
    if worst := finding.worst:
        data["worst"] = {name: _spelt(vars(worst)[name]) for name in _NUMBERS}
        data["worst"]["index"] = list(map(int, worst.index))
    return {"kind": finding.kind, "message": finding.message} | data


def finding_from_json(data: dict[str, Any]) -> Finding:
    worst = data.get("worst")
    finding = msgspec.convert(data | {"worst": None}, Finding)
    if not worst:
        return finding
    numbers = (_number(worst[name]) for name in _NUMBERS)
    return replace(finding, worst=Element(tuple(worst["index"]), *numbers))


def _spelt(number: complex) -> float | str:
    """JSON has no NaN, infinity or complex numbers, so those are spelt as Python spells them."""
    return str(number) if isinstance(number, complex) or not math.isfinite(number) else number


def _number(stored: float | str) -> Any:
    if not isinstance(stored, str):
        return stored
    return complex(stored) if "j" in stored else float(stored)
