"""Read the shapes of a test's allocations and the fields of its tiling data from its source."""

import ast
import math
import re

# One definition may name another. No test goes deeper than this, unless it goes in a circle.
_DEPTH = 8


def allocated_shape(code: str, variable: str, size: int, itemsize: int) -> tuple[int, ...] | None:
    """Return the factors in `GmAlloc(2 * rows * sizeof(half))`, if their product is this size."""
    found = re.findall(rf"\b{re.escape(variable)}\s*=[^;]*?GmAlloc\s*(\([^;]*)", code)
    text = found[-1].rstrip() if found else ""
    factors = _factors(text[: len(text) - (text.count(")") - text.count("("))], code, _DEPTH)
    if not factors:
        return None
    if math.prod(factors) == size and factors[-1] == itemsize > 1:
        return tuple(factors[:-1]) or (1,)
    return tuple(factors) if math.prod(factors) * itemsize == size else None


def tiling_fields(code: str) -> dict[str, float]:
    """Return the last number that the code assigns to each member of a struct."""
    assigned = re.findall(r"(?:->|\.)\s*(\w+)\s*=\s*([^;=]+);", code)
    values = {name: _number(text, code, _DEPTH) for name, text in assigned}
    return {name: value for name, value in values.items() if value is not None}


def _factors(text: str, code: str, depth: int) -> list[int] | None:
    def of(node: ast.expr | None) -> list[int] | None:
        match node:
            case ast.Name("sizeof"):
                return []
            case ast.Name(name) if depth:
                return _factors(_definition(name, code), code, depth - 1)
            case ast.Constant(int(number)):
                return [number]
            case ast.BinOp(left, ast.Mult(), right):
                first, second = of(left), of(right)
                return None if first is None or second is None else first + second
        return None

    return of(_parsed(text))


def _number(text: str, code: str, depth: int) -> float | None:
    def of(node: ast.expr | None) -> float | None:
        match node:
            case ast.Name("true" | "false" as word):
                return word == "true"
            case ast.Name(name) if depth:
                return _number(_definition(name, code), code, depth - 1)
            case ast.Constant(int(number) | float(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand) if (value := of(operand)) is not None:
                return -value
        return None

    return of(_parsed(text))


def _definition(name: str, code: str) -> str:
    found = re.findall(rf"(?<![\w.>]){name}\s*=\s*([^;,=]+)", code)
    return str(found[-1]) if found else ""


def _parsed(text: str) -> ast.expr | None:
    text = re.sub(r"sizeof\s*\([^()]*\)", "sizeof", text)
    text = re.sub(r"\b(\d[\d.]*(?:[eE][+-]?\d+)?)[uUlLfF]+\b", r"\1", text).replace("'", "")
    try:
        return ast.parse(" ".join(text.split()), mode="eval").body
    except (SyntaxError, ValueError):
        return None
