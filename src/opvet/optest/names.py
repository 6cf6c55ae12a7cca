"""Resolve a test's names. Operators and attributes have a legacy name, and one in ops.yaml."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from functools import cache
from typing import Any

from paddle.base import core
from paddle.base.framework import OpProtoHolder
from paddle.incubate.autograd.phi_ops_map import op_info, op_map

from opvet.findings import UsageError

# Every operator has these attributes, and no test means to set them.
_BOOKKEEPING = ("op_role", "op_namescope", "op_callstack", "op_device", "with_quant_attr")
# At this ratio of `difflib`, one letter in four may differ.
_RESEMBLANCE = 0.75
# A suggestion needs only `difflib`'s default ratio.
_SUGGESTIBLE = 0.6
# An error lists all valid names if there are fewer than this, which fit on about two lines.
_MOST_LISTED = 20


def find_protos(op_type: str) -> list[Any]:
    """Find the legacy operators that have this name, first as their own and then in ops.yaml."""
    protos = OpProtoHolder.instance().op_proto_map
    names = dict.fromkeys([op_type, *_legacy_names(op_type), op_type.removesuffix("_")])
    if found := [protos[name] for name in names if name in protos]:
        return found
    raise unknown("operator that this Paddle build can run by name", op_type, protos)


@cache
def _legacy_names(yaml_name: str) -> list[str]:
    return [name for name, entry in op_map.items() if entry["phi_name"] == yaml_name]


def has_backward(proto: Any) -> bool:
    return f"{proto.type}_grad" in _kernel_names()


@cache
def _kernel_names() -> frozenset[str]:
    """Paddle takes tens of milliseconds to list its kernels, so it is asked once."""
    return frozenset(core._get_registered_phi_kernels())


def legacy_attribute_names(proto: Any) -> dict[str, str]:
    """Map the attributes that ops.yaml has renamed from their new names to the legacy ones."""
    renamed, known = op_map.get(proto.type, {}).get("attrs", {}), attributes_of(proto)
    return {new: old for new, old in renamed.items() if old in known and new not in known}


def legacy_input_names(proto: Any) -> dict[str, str]:
    """Map an operator's inputs from their names in ops.yaml to the legacy ones."""
    return dict(op_map.get(proto.type, {}).get("inputs", {}))


def optional_inputs(proto: Any) -> list[str]:
    """Return the legacy names of ops.yaml's optional inputs. Any others stand for attributes."""
    renamed, name = legacy_input_names(proto), op_map.get(proto.type, {}).get("phi_name")
    arguments = op_info.get(name or proto.type, {}).get("args", "")
    tensors = {renamed.get(each, each) for each in re.findall(r"Tensor\S* (\w+)", arguments)}
    return [slot.name for slot in proto.inputs if slot.dispensable and slot.name in tensors]


def yaml_defaults(op_type: str) -> dict[str, Any]:
    """ops.yaml reduces over all axes by default, where the legacy operators take the first."""
    arguments = op_info.get(op_type, {}).get("args", "")
    return {name: [] for name in re.findall(r"IntArray (\w+) ?= ?\{\}", arguments)}


def declared_attributes(proto: Any) -> list[str]:
    return [attr.name for attr in proto.attrs if not attr.name.startswith(_BOOKKEEPING)]


def attributes_of(proto: Any) -> set[str]:
    return {attr.name for attr in proto.attrs} | set(core.get_op_extra_attrs(proto.type))


@cache
def all_attributes() -> set[str]:
    """Return the attributes of all of Paddle's operators."""
    return set().union(*map(attributes_of, OpProtoHolder.instance().op_proto_map.values()))


def resembles(name: str, others: Collection[str]) -> bool:
    folded = [other.lower() for other in others]
    return bool(get_close_matches(name.lower(), folded, cutoff=_RESEMBLANCE))


def unknown(what: str, name: str, known: Collection[str]) -> UsageError:
    folded, by_folded = str(name).lower(), {other.lower(): other for other in known}
    near = get_close_matches(folded, by_folded, n=5, cutoff=_SUGGESTIBLE if len(known) > 1 else 0)
    near.sort(key=lambda other: sorted(other) != sorted(folded))  # Swapped letters come first.
    near = near or [other for other in by_folded if folded in other]
    hint = f" Did you mean {by_folded[near[0]]!r}?" if near else ""
    listing = f" There are: {', '.join(known) or 'none'}." if len(known) < _MOST_LISTED else ""
    return UsageError(f"{name!r} is no {what}.{hint}{listing}")
