"""Guess a function's arguments as source text, and derive boundary cases from one guess."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from heapq import nsmallest
from inspect import Parameter
from itertools import chain, islice, product

from opvet.call.options import AXIS, Shape

# The written file makes arrays with these functions. Each takes this many arguments before a shape.
_MAKERS = {"normal": 0, "mask": 0, "uniform": 2, "integers": 2}
# The guesses in each of these lists come in the order in which they are tried.
_TENSORS = (
    *("normal(6, 7)", "uniform(0.1, 0.9, 6, 7)", "normal(7, 5)", "normal(7)", "normal(6)"),
    *("uniform(1.1, 3, 6, 7)", "normal(6, 6)", "positive_definite(6)", "normal(2, 3, 8, 8)"),
    *("normal(4, 3, 3, 3)", "normal(2, 3, 8)", "normal(2, 8, 5)", "normal(4, 3, 3)", "normal(3)"),
    *("integers(1, 9, 6, 7)", "mask(6, 7)", "normal(2, 3, 6, 6, 6)", "normal(6, 3)"),
    *("normal(2, 4, 3, 2)", "normal(2, 3, 7)"),
)
_NUMBERS = ("2", "0.5", "[2, 2]", "[1, 0]", "[7, 6]", "[7]", "[1, 1, 1, 1]", "1", "3", "True")
_LISTS = ("[normal(6, 7), normal(6, 7)]",)
_INDICES = (
    "integers(0, 5, 6)",
    "integers(0, 5, 6, 7)",
    "integers(0, 5, 6, 1)",
    "integers(0, 5, 2, 3, 8, 8)",
)
# A parameter whose name matches a pattern gets these guesses first.
_HINTS = (
    (AXIS, ("-1", "0", "[1, 0]", "[-1]")),
    (re.compile("ind(ex|ices)|label|target|ids"), _INDICES),
    (re.compile("weight|filter"), ("normal(5, 7)", "normal(4, 3, 3, 3)", "normal(4, 3, 3)")),
    (re.compile("cond|mask"), ("mask(6, 7)",)),
    (re.compile("tensors|arrays|inputs"), _LISTS),
    (re.compile("equation|subscripts"), ('"ij->ji"',)),
    (re.compile("^(k|n|num.*|.*size|.*shape|perm|pad.*|rep(s|eat.*)|shifts?)$"), _NUMBERS),
)
_FLOAT_MAKER = re.compile(r"^(normal\(|uniform\([^,]+, [^,]+, )")
_PLAIN_TYPE = re.compile(r"(<class '|\w+\[)?(int|float|bool|number|Sequence\[int)")
# These limits bound the work of a search that finds nothing.
_MOST_GUESSES, _MOST_CONSTRUCTORS, _MOST_COMBINATIONS = 3000, 12, 200_000
# These lengths are primes just above 64, 128 and 1,024, so they leave a tail after any block.
_MANY_ROWS, _LONG_SQUARE, _LONG_ROW = 67, 131, 1031
# The exponential of this overflows in float32, and its square does in float16.
_LARGE = 300
# Each pair is the shortest axis that grows, and what is added to it. Short axes may be a window or
# a number of channels, so the first try leaves them alone.
_GROWTHS = (5, 7), (2, 8), (5, 97), (2, 98)
# These constructor arguments suit the arrays above. The first pattern that matches a name applies.
_SIZES = (
    (re.compile("out_|hidden|embedding_dim"), ("5",)),
    (re.compile("heads|groups"), ("1",)),
    (re.compile("channels|kernel"), ("3", "7")),
    (re.compile(""), ("7", "3", "2")),
)


@dataclass(frozen=True)
class Example:
    """One call's arguments and keywords, each as source text."""

    arguments: Sequence[str]
    options: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return ", ".join([*self.arguments, *map("=".join, self.options.items())])

    def with_options(self, **options: str) -> "Example":
        return replace(self, options={**self.options, **options})


def guesses(required: Sequence[Parameter]) -> Iterator[Example]:
    """Yield guesses at the required arguments, with the likeliest first."""
    # With many parameters, only the first few choices for each can be combined.
    width = max(2, int(_MOST_COMBINATIONS ** (1 / max(1, len(required)))))
    choices = [_choices(parameter)[:width] for parameter in required]
    for picks in nsmallest(_MOST_GUESSES, product(*(range(len(it)) for it in choices)), key=sum):
        yield Example([texts[pick] for texts, pick in zip(choices, picks, strict=True)])


def constructors(required: Sequence[Parameter]) -> list[str]:
    choices = [next(sizes for hint, sizes in _SIZES if hint.search(it.name)) for it in required]
    return list(map(", ".join, islice(product(*choices), _MOST_CONSTRUCTORS)))


def _choices(parameter: Parameter) -> list[str]:
    hinted = [each for name, texts in _HINTS if name.search(parameter.name) for each in texts]
    is_plain = _PLAIN_TYPE.match(str(parameter.annotation))
    rest = (*_NUMBERS, *_TENSORS) if is_plain else (*_TENSORS, *_LISTS, *_NUMBERS)
    return list(dict.fromkeys([*hinted, *rest]))


def shapes_in(texts: Iterable[str]) -> list[Shape]:
    return [shape for _, shape in _arrays_in(map(ast.parse, texts))]


def other_forms(example: Example, has_strides: bool) -> Iterator[tuple[str, Example]]:
    """Yield named boundary cases. Among those of one name, the first that runs is to be kept."""
    if has_strides:
        yield "strided", example.with_options(strided="True")
    shapes = shapes_in(example.arguments)
    if not shapes or not shapes[0]:
        return
    first, last = shapes[0][0], shapes[0][-1]
    changes: list[tuple[str, Callable[[Shape, int], Shape]]] = [
        ("0-d", lambda *_: ()),
        ("1-d", lambda shape, _: shape[-1:]),
        ("high rank", lambda shape, _: (3, 4, 2, *shape)),
        ("high rank", lambda shape, at: shape if at else (3, 4, 2, *shape)),
        ("broadcast", lambda shape, at: shape[-1:] if at and shape == shapes[0] else shape),
    ]
    forms = [(name, _reshaped(example, change)) for name, change in changes]
    long = _LONG_SQUARE if shapes[0].count(last) > 1 else _LONG_ROW
    sizes = {"size one": {first: 1}, "empty": {first: 0}, "many rows": {first: _MANY_ROWS}}
    for name, new in (sizes | {"long rows": {last: long}}).items():
        forms += [(name, each) for each in _resized(example, new)]
    for low in -_LARGE, 1:
        text = _FLOAT_MAKER.sub(f"uniform({low}, {_LARGE}, ", example.arguments[0])
        forms.append(("large values", replace(example, arguments=[text, *example.arguments[1:]])))
    same = example, _reshaped(example, lambda shape, _: shape)
    yield from ((name, each) for name, each in forms if each not in same)


def enlarged(example: Example) -> Iterator[Example]:
    """Yield the example itself, and then copies with longer and longer axes."""
    yield example
    sizes = {size for shape in shapes_in(example.arguments) for size in shape}
    for least, more in _GROWTHS:
        yield from _resized(example, {size: size + more for size in sizes if size >= least})


def _resized(example: Example, new: Mapping[int, int]) -> Iterator[Example]:
    """Replace sizes in every shape, and then also in lists of numbers, which may be shapes too."""
    yield (changed := _reshaped(example, lambda shape, _: tuple(new.get(x, x) for x in shape)))

    def listed(text: str) -> str:
        is_list = re.fullmatch(r"\[[\d, ]+\]", text)
        return str([new.get(each, each) for each in ast.literal_eval(text)]) if is_list else text

    yield replace(changed, arguments=list(map(listed, changed.arguments)))


def _reshaped(example: Example, change: Callable[[Shape, int], Shape]) -> Example:
    trees = list(map(ast.parse, [*example.arguments, *example.options.values()]))
    for at, (call, shape) in enumerate(list(_arrays_in(trees))):
        call.args[len(call.args) - len(shape) :] = map(ast.Constant, change(shape, at))
    texts, count = list(map(ast.unparse, trees)), len(example.arguments)
    return Example(texts[:count], dict(zip(example.options, texts[count:], strict=True)))


def _arrays_in(trees: Iterable[ast.AST]) -> Iterator[tuple[ast.Call, Shape]]:
    for node in chain.from_iterable(map(ast.walk, trees)):
        if isinstance(node, ast.Call) and (skip := _MAKERS.get(ast.unparse(node.func))) is not None:
            yield node, tuple(map(ast.literal_eval, node.args[skip:]))
