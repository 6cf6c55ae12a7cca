"""Find what a piece of code reads from outside itself. A saved case quotes that, and no more."""

import ast
import dis
import inspect
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

Access: TypeAlias = tuple[Literal["attribute", "item", "every item"], Any]
Read: TypeAlias = tuple[Access, ...]
"""A read leads from a name to the part that is used, as in `config.sizes["width"]`."""


def free_names(node: ast.AST) -> Iterator[str]:
    """Yield the names that the code reads from outside, as the compiler itself finds them."""
    own = {getattr(node, "name", "")}
    codes = [compile(ast.unparse(node), "", "exec")]
    for code in codes:
        codes += [constant for constant in code.co_consts if inspect.iscode(constant)]
        steps = list(dis.get_instructions(code))
        stored = {step.argval for step in steps if step.opname == "STORE_NAME"}
        for step in steps:
            read = step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and not step.argval.startswith("__")
            if read and step.argval not in own | stored:
                own.add(step.argval)
                yield step.argval


def reads_of(name: str, node: ast.AST, outer: Read = ()) -> Iterator[Read]:
    """Yield every use of the name. `outer` is what the enclosing code takes from `node`."""
    match node:
        case ast.Name(id=found) if found == name:
            yield outer
        case ast.Call(ast.Attribute(owner, "get"), [ast.Constant(key), *rest], []):
            yield from reads_of(name, owner, (("item", key), *outer))
            yield from (read for default in rest for read in reads_of(name, default))
        case ast.Subscript(owner, ast.Constant(key)):
            yield from reads_of(name, owner, (("item", key), *outer))
        case ast.Attribute(owner, attribute):
            yield from reads_of(name, owner, (("attribute", attribute), *outer))
        case ast.keyword(None, owner):
            yield from reads_of(name, owner, (("every item", None),))
        case _:
            for child in ast.iter_child_nodes(node):
                yield from reads_of(name, child)


def has_text(node: ast.AST) -> bool:
    return any(isinstance(getattr(part, "value", None), str | bytes) for part in ast.walk(node))
