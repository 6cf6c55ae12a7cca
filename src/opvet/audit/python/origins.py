"""Tell from the source whether the two sides of a comparison come from one call."""

import ast
import inspect
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from functools import reduce
from typing import Any

# These keep the values, or change only their precision, so a fault would be on both sides.
_METHODS = {"clone", "copy", "detach", "contiguous", "numpy", "double", "float", "astype"}
_FUNCTIONS = {"asarray", "array"}


def have_one_origin(call: ast.Call, scope: ast.AST) -> bool:
    """Tell whether both sides are the same expression. `scope` is the function around `call`."""
    sides = call.args[:2]
    known = _results(scope, call)
    return len({ast.dump(_Resolver(known).visit(deepcopy(x))) for x in sides}) < len(sides)


def are_independent(call: ast.Call, scope: ast.AST, variables: Mapping[str, Any]) -> bool:
    """Tell whether `scope` computes both sides, and neither side's function calls the other's.

    `variables` are those of the running `scope`.
    """
    written = [*call.args[:2], *(x.value for x in call.keywords if x.arg in ("actual", "expected"))]
    resolver, assigned = _Resolver(_results(scope, call)), dict(_assignments(scope))
    sides = [resolver.visit(deepcopy(side)) for side in written]
    if len(sides) != 2 or any(_is_foreign(side, assigned) for side in sides):
        return False
    one, other = (_function_called(side, variables) for side in sides)
    return not (_calls(one, other, set()) or _calls(other, one, set()))


def _is_foreign(node: ast.AST, assigned: Collection[str]) -> bool:
    """Tell whether a value was computed elsewhere, as an argument or a global variable is."""
    if isinstance(node, ast.Tuple | ast.List):
        return any(_is_foreign(each, assigned) for each in node.elts)
    if isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        return _is_foreign(node.value, assigned)
    return isinstance(node, ast.Name) and node.id not in assigned


def _function_called(node: ast.AST, variables: Mapping[str, Any]) -> Any:
    """Return the function that an expression such as `ops.gelu(x)` calls, or else None."""
    if not isinstance(node, ast.Call):
        return None
    name, *attributes = ast.unparse(node.func).split(".")
    return reduce(lambda owner, key: getattr(owner, key, None), attributes, variables.get(name))


def _calls(function: Any, other: Any, seen: set[int]) -> bool:
    """Tell whether a function refers to `other`, directly or through functions of its module."""
    if id(function) in seen or not (other and hasattr(function, "__globals__")):
        return False
    seen.add(id(function))
    names, variables = function.__code__.co_names, function.__globals__
    used = [variables[name] for name in names if name in variables]
    used += [vars(each).get(name) for each in used if inspect.ismodule(each) for name in names]
    helpers = (each for each in used if getattr(each, "__globals__", None) is variables)
    return any(each is other for each in used) or any(_calls(x, other, seen) for x in helpers)


def _results(scope: ast.AST, call: ast.Call) -> dict[str, ast.expr]:
    """Return the variables that are assigned once, and that nothing has used before the call.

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
    return {name: value for name, value in _assignments(scope) if uses[name] == 1}


def _assignments(scope: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    for node in ast.walk(scope):
        if isinstance(node, ast.Assign):
            yield from _pairs(node.targets[0], node.value)


def _pairs(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        for pair in zip(target.elts, value.elts, strict=False):
            yield from _pairs(*pair)


class _Resolver(ast.NodeTransformer):
    """This drops conversions, and replaces a variable with the expression that made it."""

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
        else:  # Its variables stay, since the same expression may draw two different inputs.
            inner = _Resolver({}).generic_visit(node)
        return inner
