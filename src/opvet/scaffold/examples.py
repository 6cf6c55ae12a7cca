"""Guesses at a function's arguments, as source text, and the boundary cases around one of them."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from heapq import nsmallest
from inspect import Parameter
from itertools import chain, product

Shape = tuple[int, ...]

# How many arguments each maker of arrays in the written file takes before the shape.
_MAKERS = {"normal": 0, "mask": 0, "uniform": 2, "integers": 2}
_TENSORS = (
    *("normal(6, 7)", "uniform(0.1, 0.9, 6, 7)", "normal(7, 5)", "normal(7)", "normal(6)"),
    *("uniform(1.1, 3, 6, 7)", "normal(6, 6)", "positive_definite(6)", "normal(2, 3, 8, 8)"),
    *("normal(4, 3, 3, 3)", "normal(2, 3, 8)", "normal(2, 8, 5)", "normal(4, 3, 3)", "normal(3)"),
    *("integers(1, 9, 6, 7)", "mask(6, 7)", "normal(2, 3, 6, 6, 6)", "normal(6, 3)"),
    "normal(2, 4, 3, 2)",
)
_NUMBERS = ("2", "0.5", "[2, 2]", "[1, 0]", "[7, 6]", "[7]", "[1, 1, 1, 1]", "1", "3", "True")
_LISTS = ("[normal(6, 7), normal(6, 7)]",)
_INDICES = ("integers(0, 5, 6)", "integers(0, 5, 6, 7)", "integers(0, 5, 6, 1)")
_AXIS = re.compile(r"ax[ie]s|(^|_)dim(s|ension|\d)?$")
_HINTS = (
    (_AXIS, ("-1", "0", "[1, 0]", "[-1]")),
    (re.compile("ind(ex|ices)|label|target|ids"), _INDICES),
    (re.compile("weight|filter"), ("normal(5, 7)", "normal(4, 3, 3, 3)", "normal(4, 3, 3)")),
    (re.compile("cond|mask"), ("mask(6, 7)",)),
    (re.compile("tensors|arrays|inputs"), _LISTS),
    (re.compile("equation|subscripts"), ('"ij->ji"',)),
    (re.compile("^(k|n|num.*|.*size|.*shape|perm|pad.*|rep(s|eat.*)|shifts?)$"), _NUMBERS),
)
# Options that change how a result is stored or drawn, not what it is.
_NOT_VARIED = re.compile("name|out$|dtype|inplace|train|layout|device|memory|grad|copy|overwrite")
_PLAIN_TYPE = re.compile(r"(<class '|\w+\[)?(int|float|bool|number|Sequence\[int)")
_MOST_GUESSES = 3000


@dataclass(frozen=True)
class Example:
    arguments: Sequence[str]
    options: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return ", ".join([*self.arguments, *map("=".join, self.options.items())])


def guesses(required: Sequence[Parameter]) -> Iterator[Example]:
    """The likeliest come first."""
    # With many parameters, only the first few choices for each can be combined.
    width = max(2, int(200_000 ** (1 / max(1, len(required)))))
    menus = [_menu(parameter)[:width] for parameter in required]
    for picks in nsmallest(_MOST_GUESSES, product(*(range(len(it)) for it in menus)), key=sum):
        yield Example([menu[pick] for menu, pick in zip(menus, picks, strict=True)])


def _menu(parameter: Parameter) -> list[str]:
    hinted = [each for name, texts in _HINTS if name.search(parameter.name) for each in texts]
    is_plain = _PLAIN_TYPE.match(str(parameter.annotation))
    rest = (*_NUMBERS, *_TENSORS) if is_plain else (*_TENSORS, *_LISTS, *_NUMBERS)
    return list(dict.fromkeys([*hinted, *rest]))


def other_shapes(example: Example) -> Iterator[tuple[str, Example]]:
    """Several may have one name; the first that the function takes is meant."""
    shapes = [shape for _, shape in _arrays_in(map(ast.parse, example.arguments))]
    if not shapes or not shapes[0]:
        return
    first, last = shapes[0][0], shapes[0][-1]

    def resized(old: int, new: int) -> Callable[[Shape, int], Shape]:
        # Sizes that are equal are taken to be tied.
        return lambda shape, _: tuple(new if size == old else size for size in shape)

    changes: list[tuple[str, Callable[[Shape, int], Shape]]] = [
        ("0-d", lambda *_: ()),
        ("1-d", lambda shape, _: shape[-1:]),
        ("high rank", lambda shape, _: (3, 4, 2, *shape)),
        ("high rank", lambda shape, at: shape if at else (3, 4, 2, *shape)),
        ("size one", resized(first, 1)),
        ("empty", resized(first, 0)),
        ("many rows", resized(first, 67)),
        ("long rows", resized(last, 131 if shapes[0].count(last) > 1 else 1031)),
        ("broadcast", lambda shape, at: shape[-1:] if at and shape == shapes[0] else shape),
    ]
    for name, change in changes:
        if (changed := _reshaped(example, change)) != _reshaped(example, lambda shape, _: shape):
            yield name, changed


def _reshaped(example: Example, change: Callable[[Shape, int], Shape]) -> Example:
    trees = list(map(ast.parse, example.arguments))
    for at, (call, shape) in enumerate(list(_arrays_in(trees))):
        call.args[len(call.args) - len(shape) :] = map(ast.Constant, change(shape, at))
    return replace(example, arguments=list(map(ast.unparse, trees)))


def _arrays_in(trees: Iterable[ast.AST]) -> Iterator[tuple[ast.Call, Shape]]:
    for node in chain.from_iterable(map(ast.walk, trees)):
        if isinstance(node, ast.Call) and (skip := _MAKERS.get(ast.unparse(node.func))) is not None:
            yield node, tuple(map(ast.literal_eval, node.args[skip:]))


def other_options(
    example: Example, names: Sequence[str], parameters: Sequence[Parameter]
) -> Iterator[tuple[str, Example]]:
    """`names` are those of the example's arguments."""
    for at, (name, text) in enumerate(zip(names, example.arguments, strict=True)):
        if re.fullmatch(r"-?\d", text):
            for value in _values(name, int(text)):
                changed = [*example.arguments[:at], value, *example.arguments[at + 1 :]]
                yield f"{name}={value}", replace(example, arguments=changed)
    for each in parameters:
        if each.name not in names and not _NOT_VARIED.search(each.name):
            for value in _values(each.name, each.default):
                yield f"{each.name}={value}", replace(example, options={each.name: value})


def _values(name: str, default: object) -> list[str]:
    if isinstance(default, bool):
        return [str(not default)]
    if _AXIS.search(name):
        return [str(axis) for axis in (0, 2, -1, -2) if axis != default]
    if isinstance(default, int):
        return [str(default + 1), str(default - 1)]
    if isinstance(default, float):
        return [f"{default + 0.25:g}"]
    return []
