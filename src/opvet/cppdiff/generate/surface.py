"""Work out which overloads the libraries share, and which only some of them have."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from opvet.cppdiff.generate.declarations import Declaration, Parameter

# One argument suits either of these types, so libraries may declare one or the other.
_ALIKE = {
    "SymInt": "int64_t",
    "SymIntArrayRef": "IntArrayRef",
    "OptionalSymIntArrayRef": "OptionalIntArrayRef",
    "optional<SymInt>": "optional<int64_t>",
    "ITensorListRef": "TensorList",
    "vector<Tensor>": "TensorList",
    "ArrayRef<Tensor>": "TensorList",
    "ArrayRef<TensorIndex>": "TensorIndices",
    "initializer_list<TensorIndex>": "TensorIndices",
    "vector<Slice>": "TensorIndices",
}
# An argument for the reference's first type converts to the second.
_CONVERSIONS = ("int64_t", "Scalar"), ("int64_t", "IntArrayRef")


@dataclass(frozen=True)
class Overload:
    """A call that every library takes."""

    declared: Declaration
    """The reference's declaration, without the optional parameters that another library lacks."""
    number: int
    """Its place among the reference's overloads of that name, which keeps case names stable."""
    headers: frozenset[str]
    """The headers in which the libraries declare it."""


@dataclass
class Surface:
    shared: list[Overload] = field(default_factory=list)
    names_of_one: dict[str, list[str]] = field(default_factory=dict)
    """For each library, its functions and methods that another lacks altogether."""
    overloads_of_one: dict[str, list[str]] = field(default_factory=dict)
    """For each library, its overloads of shared names that another lacks, wholly or in part."""


def kind_of(parameter: Parameter) -> str:
    return _ALIKE.get(parameter.type, parameter.type)


def surface_of(libraries: Mapping[str, Sequence[Declaration]]) -> Surface:
    """Pair the overloads of the first library, which is the reference, with those of the others."""
    by_title = {name: _by_title(declared) for name, declared in libraries.items()}
    reference, *others = by_title.values()
    titles = [title for title in reference if all(title in other for other in others)]
    surface, whole = Surface(), set[int]()
    for title in titles:
        for number, declared in enumerate(reference[title], 1):
            matches = [_counterpart(declared, other[title]) for other in others]
            if len(found := [declared, *filter(None, matches)]) < len(libraries):
                continue
            count = min(len(each.parameters) for each in found)
            whole |= {id(each) for each in found if len(each.parameters) == count}
            parameters = tuple(
                replace(first, has_default=first.has_default and all(x.has_default for x in rest))
                for first, *rest in zip(*(each.parameters for each in found), strict=False)
            )
            headers = frozenset(each.header for each in found)
            surface.shared.append(
                Overload(replace(declared, parameters=parameters), number, headers)
            )
    for name, own in by_title.items():
        surface.names_of_one[name] = sorted(own.keys() - set(titles))
        surface.overloads_of_one[name] = [
            str(each) for title in titles for each in own[title] if id(each) not in whole
        ]
    return surface


def _by_title(declared: Sequence[Declaration]) -> dict[str, list[Declaration]]:
    found = defaultdict(list)
    for each in declared:
        found[each.title].append(each)
    return dict(found)


def _counterpart(wanted: Declaration, offered: Sequence[Declaration]) -> Declaration | None:
    """Find the overload that takes the same arguments. Either may have more that are optional."""

    def fits(other: Declaration) -> bool:
        pairs = list(zip(wanted.parameters, other.parameters, strict=False))
        rest = (*wanted.parameters[len(pairs) :], *other.parameters[len(pairs) :])
        kinds = ((kind_of(ours), kind_of(theirs)) for ours, theirs in pairs)
        return (
            len(wanted.template) == len(other.template)
            and all(each.has_default for each in rest)
            and all(a == b or (a, b) in _CONVERSIONS for a, b in kinds)
        )

    def distance(other: Declaration) -> tuple[int, int]:
        pairs = zip(wanted.parameters, other.parameters, strict=False)
        unlike = sum(kind_of(ours) != kind_of(theirs) for ours, theirs in pairs)
        return abs(len(wanted.parameters) - len(other.parameters)), unlike

    return min(filter(fits, offered), key=distance, default=None)
