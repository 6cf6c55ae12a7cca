"""Choose the values that are worth giving to a parameter, by its type and its name.

In each list the first value is the ordinary one, and the most telling come next, since an overload
that repeats a parameter of an earlier one gets only the first few.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from opvet.cppdiff.generate.declarations import Declaration, Parameter
from opvet.cppdiff.generate.surface import kind_of

Sizes = tuple[int, ...]

_DTYPES = (
    *("Long", "Double", "Bool", "Half", "BFloat16", "Int", "Short", "Char", "Byte"),
    "ComplexFloat",
)
_SOME_DTYPES = "Bool", "Half", "ComplexFloat"
_NUMBER_TYPES = {"int", "float", "double", "bool", *(f"int{x}_t" for x in (8, 16, 32, 64))}
_NUMBER_TYPES |= {"uint8_t", "Half", "BFloat16", "complex<float>", "complex<double>"}
_AXIS = re.compile(r"(\w+_)?(dims?|axis)\d?$")
_OF_INTEGERS = re.compile("bitwise|shift|gcd|lcm")
_ORDINARY = {"start": "0", "end": "2", "end_dim": "1", "dim1": "1"}
_ORDINARY_SCALARS = {"start": "1", "end": "7", "min": "-2"}
_NAN, _INFINITY = (f"std::numeric_limits<double>::{x}()" for x in ("quiet_NaN", "infinity"))
# This is the least positive integer that a double cannot hold.
_BIG = "(int64_t{1} << 53) + 1"
_LABELS = {_NAN: "NaN", _INFINITY: "infinity", _BIG: "big", "std::nullopt": "none", "{}": "empty"}


@dataclass(frozen=True)
class Form:
    """The dtype and layout of a call's first tensor or a factory's result. The rest follow it."""

    dtype: str = "Float"
    sizes: Sizes = (2, 3)
    strides: Sizes = ()

    def __str__(self) -> str:
        strides = f", {_braced(self.strides)}" if self.strides else ""
        return f"opvet::Input(at::k{self.dtype}, {_braced(self.sizes)}{strides})"


@dataclass(frozen=True)
class Argument:
    label: str
    """The word that stands for this value in the name of a case."""
    lines: tuple[str, ...]
    """The declarations that come before the call."""
    text: str
    """The expression that is passed in the call."""
    tensors: tuple[str, ...] = ()
    """The variables whose state after the call is recorded."""
    form: Form | None = None
    """The form that the call must have for this value to mean something."""


_IMAGES = Form(sizes=(2, 3, 2, 2))


def forms_for(declared: Declaration) -> dict[str, Form]:
    plain = Form("Long" if _OF_INTEGERS.search(declared.name) else "Float")
    # An accessor runs no kernel and depends only on the dtype's kind and size, so a few will do.
    computes = re.search(r"Tensor\b|Scalar$", declared.returns)
    dtypes = (*_DTYPES, "Float") if computes else _SOME_DTYPES
    return {
        "plain": plain,
        "Long": Form("Long"),
        "transposed": replace(plain, strides=(1, 2)),
        "0d": replace(plain, sizes=()),
        "empty": replace(plain, sizes=(0, 3)),
        **{dtype: Form(dtype) for dtype in dtypes},
        "1d": replace(plain, sizes=(4,)),
        "axis_of_one": replace(plain, sizes=(1, 3), strides=(7, 1)),
        "4d": replace(plain, sizes=_IMAGES.sizes),
        "with_gaps": replace(plain, strides=(8, 2)),
        "expanded": replace(plain, strides=(0, 1)),
        "channels_last": replace(plain, sizes=_IMAGES.sizes, strides=(12, 1, 6, 3)),
    }


def tensor_argument(name: str, label: str, value: object) -> Argument:
    return Argument(label, (f"at::Tensor {name} = {value};",), name, (name,))


def arguments_for(parameter: Parameter, declared: Declaration, form: Form) -> list[Argument]:
    """List the values for a parameter. There are none for a type that is not known."""
    name, kind = parameter.name, kind_of(parameter)
    if kind in ("Tensor", "optional<Tensor>"):
        return _tensors(parameter, declared, form)
    if kind == "TensorList":
        return _tensor_lists(name, form)
    if kind == "TensorIndices":
        return _slices()
    if kind == "void*":
        memory = tensor_argument(name, "", Form(sizes=(256,)))
        return [replace(memory, text=f"{name}.data_ptr()")]
    if kind == "function<void(void*)>":
        return _variables("std::function<void(void*)>", name, ["[](void*) {}"])
    if kind in ("IntArrayRef", "OptionalIntArrayRef"):
        item = "c10::SymInt" if "Sym" in parameter.type else "int64_t"
        # No library can check sizes against the memory behind a pointer.
        count = 1 if any(each.type == "void*" for each in declared.parameters) else None
        lists = map(_braced, _integer_lists(name, declared, form)[:count])
        absent = _variables(f"at::{parameter.type}", name, ["std::nullopt"])
        return _variables(f"std::vector<{item}>", name, lists) + absent * ("Optional" in kind)
    if found := re.fullmatch(r"(ArrayRef|initializer_list)<(.+)>", kind):
        return _number_lists(name, found[1], found[2])
    inner = re.sub(r"^optional<(.+)>$", r"\1", kind)
    spelt, values = _single_values(name, inner, declared)
    if inner != kind:
        # A library may refuse any explicit layout, say, which would hide all else.
        at = int(inner in ("int64_t", "double", "Scalar"))
        spelt, values = (
            f"std::optional<{spelt}>",
            values and [*values[:at], "std::nullopt", *values[at:]],
        )
    variables = _variables(spelt, name, values)
    return [replace(x, form=_IMAGES) if x.label == "ChannelsLast" else x for x in variables]


def _single_values(name: str, kind: str, declared: Declaration) -> tuple[str, list[str]]:
    """Return the type as a test spells it, and the values to try."""
    dtypes = [f"at::k{each}" for each in (*_DTYPES, "Float")]
    match kind:
        case _ if name == "value" and kind in _NUMBER_TYPES:
            return _number_type(kind), ["true" if kind == "bool" else "3"]
        case "int64_t" if _AXIS.match(name):
            return kind, [_ORDINARY.get(name, "0"), "-1", "2", "0", "1", "-2", "-3", "3"]
        case "int64_t" if "offset" in name and not has_tensors(declared):
            return kind, ["0", "2"]
        case "int64_t":
            return kind, [_ORDINARY.get(name, "1"), "-1", "2", "0", "1", "5", "-5"]
        case "double":
            return kind, ["0.5", "0", "-1.5", "2"]
        case "bool":  # Pinned memory needs an accelerator.
            return kind, ["false"] if "pin" in name else ["false", "true"]
        case "Scalar":
            values = [_ORDINARY_SCALARS.get(name, "2"), "2.5", "-3", "0", "true", _NAN, _INFINITY]
            # The bounds of a range decide how much memory it takes.
            return "at::Scalar", values if "range" in declared.name else [*values, _BIG, "1e300"]
        case "ScalarType":  # Int comes first, since Float can be viewed as that at any shape.
            return "at::ScalarType", ["at::kInt", *dtypes]
        case "TensorOptions":
            given = [*(f".dtype({each})" for each in dtypes), ".device(at::Device(at::kCPU))"]
            return "at::TensorOptions", [f"at::TensorOptions(){each}" for each in ("", *given)]
        case "MemoryFormat":
            formats = "Contiguous", "Preserve", "ChannelsLast"
            return "at::MemoryFormat", [f"at::MemoryFormat::{each}" for each in formats]
        case "Layout":
            return "at::Layout", ["at::kStrided"]
        case "Device":
            return "at::Device", ["at::Device(at::kCPU)"]
    return kind, []


def _integer_lists(name: str, declared: Declaration, form: Form) -> list[Sizes]:
    rank, sizes = len(form.sizes), form.sizes
    if _AXIS.match(name):
        first = tuple(reversed(range(rank))) if "permute" in declared.name else (0,)
        return [first, (), (-1,), (0,), (1,), (0, 1), (-1, -2), (0, 0), (2,), (0, 2)]
    if name.startswith("stride"):
        dense = tuple(math.prod(sizes[axis + 1 :]) for axis in range(rank))
        return [form.strides or dense, (1,), (-3, 1)]
    if name in ("size", "sizes", "shape"):
        if not has_tensors(declared):
            return [sizes, (2, -1)]
        first = (2, *sizes) if re.search("expand|broadcast", declared.name) else sizes[::-1]
        return [first, (-1,), (0, 3), (6, 1), (2, -1), (-1, -1), (-2, 3), (4,), ()]
    return [(2, 1), (), (2,), (0, 1), (-1, 1), (1, 2, 3)]


def has_tensors(declared: Declaration) -> bool:
    kinds = map(kind_of, declared.parameters)
    return declared.is_method or any(kind in ("Tensor", "TensorList") for kind in kinds)


def _tensors(parameter: Parameter, declared: Declaration, form: Form) -> list[Argument]:
    name = parameter.name
    inputs = [x for x in declared.parameters if kind_of(x) == "Tensor" and x.name != "out"]
    values: dict[str, object]
    if name == "out":  # Only memory that the library owns can be resized.
        dtypes = dict.fromkeys((form.dtype, "Double"))
        values = {x: f"at::empty({{0}}, at::TensorOptions().dtype(at::k{x}))" for x in dtypes}
    elif re.match("ind(ex|ices)", name):
        listed = {"": "1, 0, 1", "negative": "-1", "too_large": "3", "empty": ""}
        values = {label: f"opvet::Indices(at::kLong, {{{x}}})" for label, x in listed.items()}
        values |= {x: f"opvet::Indices(at::k{x}, {{1, 0}})" for x in ("Int", "Float")}
        for label, sizes in ("0d", "{}"), ("2d", "{1, 1}"):
            values[label] = f"opvet::Input(at::kLong, {sizes}, {{}}, {{1}})"
    elif re.match("mask|cond", name):
        values = {"": Form("Bool", form.sizes), "row": Form("Bool", (3,)), "Byte": Form("Byte")}
    elif not declared.is_method and inputs[:1] == [parameter]:
        values = {"": form}
    elif re.search(r"mm$|matmul", declared.name):
        values = {"": Form(form.dtype, form.sizes[::-1]), **_partners(form)}
    else:
        values = {"": replace(form, strides=()), **_partners(form)}
    return [tensor_argument(name, label, value) for label, value in values.items()]


def _partners(form: Form) -> dict[str, Form]:
    """Return forms for a second tensor that differ from that of the first."""
    return {
        "Double": Form("Double"),
        "row": Form(form.dtype, (3,)),
        "transposed": Form(form.dtype, strides=(1, 2)),
        "Int": Form("Int"),
        "0d": Form(form.dtype, ()),
        "empty": Form(form.dtype, (0,)),
        "other_shape": Form(form.dtype, (3, 2)),
    }


def _tensor_lists(name: str, form: Form) -> list[Argument]:
    def listed(label: str, *forms: Form) -> Argument:
        names = ("first", "second")[: len(forms)]
        lines = [f"at::Tensor {one} = {each};" for one, each in zip(names, forms, strict=True)]
        lines.append(f"std::vector<at::Tensor> {name} = {_braced(names)};")
        return Argument(label, tuple(lines), name, names)

    mixed = (listed(f"with_{label}", form, other) for label, other in _partners(form).items())
    return [listed("", form, form), *mixed, listed("one", form), listed("none")]


def _slices() -> list[Argument]:
    """List the indices as braced lists, since the libraries take them in different containers."""
    bounds = {
        "": ("0, 1", "1, 3"),
        "one": ("1, 2",),
        "stepped": ("0, 2", "0, 3, 2"),
        "whole": ("", ""),
        "negative": ("-1", "0, -1"),
        "reversed": ("0, 2", "2, 0, -1"),
        "too_many": ("", "", "0, 1"),
    }
    return [
        Argument(label, ("using at::indexing::Slice;",), _braced(f"Slice({x})" for x in each))
        for label, each in bounds.items()
    ]


def _number_lists(name: str, container: str, item: str) -> list[Argument]:
    if item not in _NUMBER_TYPES:
        return []
    spelt = _number_type(item)
    lines = (
        f"std::initializer_list<{spelt}> {name} = {_braced(f'{spelt}({x})' for x in (1, 0, 3))};",
    )
    return [
        Argument("", lines, f"at::ArrayRef<{spelt}>({name})" if container == "ArrayRef" else name)
    ]


def _number_type(kind: str) -> str:
    return f"c10::{kind}" if kind.startswith(("Half", "BFloat16", "complex")) else kind


def _variables(spelt: str, name: str, values: Iterable[str]) -> list[Argument]:
    """Declare a variable for each value, since a literal might select another overload."""
    return [Argument(_label(x), (f"{spelt} {name} = {x};",), name) for x in dict.fromkeys(values)]


def _label(value: str) -> str:
    words: Sequence[str] = re.findall(r"at::k(\w+)|Format::(\w+)", value)
    named = "".join(words[-1]) if words else value.replace("-", "minus").replace(".", "_")
    return _LABELS.get(value) or "_".join(re.findall(r"\w+", named))


def _braced(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"
