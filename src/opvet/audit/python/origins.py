"""Whether the two sides of a comparison come from one call, as far as the source shows."""

import ast
from collections import Counter
from collections.abc import Iterator, Mapping
from copy import deepcopy

# These keep the values, or change only their precision, so a fault would be on both sides.
_METHODS = {"clone", "copy", "detach", "contiguous", "numpy", "double", "float", "astype"}
_FUNCTIONS = {"asarray", "array"}


def have_one_origin(call: ast.Call, scope: ast.AST) -> bool:
    """`scope` is the function that makes the call."""
    sides = call.args[:2]
    known = _results(scope, call)
    return len({ast.dump(_Resolver(known).visit(deepcopy(x))) for x in sides}) < len(sides)


def _results(scope: ast.AST, call: ast.Call) -> dict[str, ast.expr]:
    """The variables that are assigned once, and that nothing has used before the call.

    One that has been used may be a buffer that some function has filled, so two of them need
    not be equal although they were made alike.
    """
    names = [node for node in ast.walk(scope) if isinstance(node, ast.Name)]
    attributes = (node for node in ast.walk(scope) if isinstance(node, ast.Attribute))
    converted = {
        id(node.value) for node in attributes if node.attr in (*_METHODS, "shape", "dtype")
    }
    uses = Counter(
        node.id
        for node in names
        if isinstance(node.ctx, ast.Store)
        or (node.lineno < call.lineno and id(node) not in converted)
    )
    assignments = (node for node in ast.walk(scope) if isinstance(node, ast.Assign))
    pairs = (pair for each in assignments for pair in _pairs(each.targets[0], each.value))
    return {name: value for name, value in pairs if uses[name] == 1}


def _pairs(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        for pair in zip(target.elts, value.elts, strict=False):
            yield from _pairs(*pair)


class _Resolver(ast.NodeTransformer):
    """Drops conversions, and puts what made the compared variable in its place."""

    def __init__(self, known: Mapping[str, ast.expr]) -> None:
        self._known = known

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id not in self._known:
            return node
        rest = {name: value for name, value in self._known.items() if name != node.id}
        resolved: ast.AST = _Resolver(rest).visit(deepcopy(self._known[node.id]))
        return resolved

    def visit_Call(self, node: ast.Call) -> ast.AST:
        inner: ast.AST
        if isinstance(node.func, ast.Attribute) and node.func.attr in _METHODS:
            inner = self.visit(node.func.value)
        elif getattr(node.func, "attr", "") in _FUNCTIONS and node.args:
            inner = self.visit(node.args[0])
        else:  # Its variables stay, since two inputs may be drawn by the same words.
            inner = _Resolver({}).generic_visit(node)
        return inner
