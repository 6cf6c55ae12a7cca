"""Give a kernel's syntax the meaning that it has for the compiler, and not for Python."""

import ast
import builtins
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial, reduce
from importlib import import_module
from types import FunctionType, SimpleNamespace
from typing import Any

import triton.language as tl
from triton.runtime import interpreter

from opvet.frameworks.patching import patch
from opvet.frameworks.triton.places import refuse


def patch_syntax(undo: ExitStack) -> None:
    own_rewriting = interpreter.FunctionRewriter.ast_transformer.visit
    rewriter = SimpleNamespace(visit=lambda tree: own_rewriting(_Rewriter().visit(tree)))
    patch(undo, interpreter.FunctionRewriter, ast_transformer=rewriter)
    patch(undo, interpreter.interpreter_semantic, callee=callee, logical=_logical, loop=_loop)


class _Rewriter(ast.NodeTransformer):
    """This sends a kernel's calls, logic and loops to `callee`, `_logical` and `_loop`."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.body = [self.visit(statement) for statement in node.body]
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = self._call("callee", node.func, node.func)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return self._logic(node, node.op, node.values)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return self._logic(node, node.op, [node.operand])
        return self.generic_visit(node)

    def visit_For(self, node: ast.For) -> ast.AST:
        steps = node.iter
        name = ast.unparse(steps.func) if isinstance(steps, ast.Call) else ""
        self.generic_visit(node)
        if isinstance(steps, ast.Call) and name.rpartition(".")[2] == "range":
            steps.func = self._hook("loop")
        return node

    def _logic(self, node: ast.expr, operator: ast.AST, operands: list[ast.expr]) -> ast.expr:
        nothing = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
        delayed = [ast.copy_location(ast.Lambda(nothing, self.visit(x)), x) for x in operands]
        return self._call("logical", node, ast.Constant(type(operator).__name__.lower()), *delayed)

    def _call(self, name: str, place: ast.expr, *args: ast.expr) -> ast.expr:
        return ast.copy_location(ast.Call(self._hook(name), list(args), []), place)

    def _hook(self, name: str) -> ast.expr:
        # The interpreter puts this name among the globals of every kernel.
        return ast.Attribute(ast.Name("interpreter_semantic", ast.Load()), name, ast.Load())


def callee(function: Any) -> Any:
    """Return what the compiler would call. The interpreter misses what was imported by name."""
    if function is builtins.min or function is builtins.max:
        return partial(_extreme, function)
    if isinstance(function, interpreter.triton.JITFunction):
        return _interpreted(function.fn)
    if not isinstance(function, FunctionType):
        return function
    if function.__module__ == "triton.language.extra.libdevice":  # It holds only empty stubs.
        libdevice = import_module("triton.language.extra.cuda.libdevice")
        name = function.__name__
        function = getattr(libdevice, name, None) or refuse(f"libdevice's {name}")
    if tl.core.is_builtin(function):
        return partial(function, _semantic=interpreter.interpreter_semantic)
    return function


@cache
def _interpreted(function: FunctionType) -> Any:
    return interpreter.InterpretedFunction(function)


def _extreme(function: Any, *values: Any, **options: Any) -> Any:
    if not any(isinstance(value, tl.tensor) for value in values):
        return function(*values, **options)
    return reduce(
        partial(tl.minimum if function is builtins.min else tl.maximum, **options), values
    )


def _logical(operator: str, *operands: Callable[[], Any]) -> Any:
    """`and`, `or` and `not` act on each element of a tensor, and only constants cut them short."""
    tensors = []
    for operand in operands:
        value = operand()
        if isinstance(value, tl.tensor):
            tensors.append(value)
        elif operator == "not":
            return not value
        elif bool(value) == (operator == "or"):
            return value
    if operator == "not":
        return value == 0
    combine = getattr(interpreter.interpreter_semantic, f"logical_{operator}")
    return reduce(combine, tensors) if tensors else value


def _loop(arg1: Any, arg2: Any = None, step: Any = None, *_: object, **__: object) -> Iterator[Any]:
    """The counter of a loop is a tensor, of the widest type among its bounds."""
    semantic = interpreter.interpreter_semantic
    limits = (0, arg1) if arg2 is None else (arg1, arg2)
    bounds = [semantic.to_tensor(bound) for bound in (*limits, 1 if step is None else step)]
    dtype = reduce(semantic.integer_promote_impl, [bound.dtype for bound in bounds])
    return (semantic.scalar_constant(value, dtype) for value in range(*bounds))
