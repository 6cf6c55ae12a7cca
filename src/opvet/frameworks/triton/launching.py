"""Launch a kernel with the arguments that its compiled form would get."""

import inspect
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from itertools import product
from types import SimpleNamespace
from typing import Any

import triton.language as tl
from triton.runtime import interpreter

from opvet.frameworks.patching import patch
from opvet.frameworks.triton.memory import Memory, launches
from opvet.frameworks.triton.races import AccessLog, require_no_race

_rewritten: dict[object, object] = {}
"""This replaces Triton's cache of rewritten kernels, since checks rewrite them differently."""


def patch_launches(undo: ExitStack) -> None:
    patch(
        undo,
        interpreter.InterpretedFunction,
        run=_launch,
        rewritten_fn=_rewritten,
        # Triton's own would patch the whole language again, and wrap errors in its own.
        __call__=lambda function, /, *args, **kwargs: function.rewrite()(*args, **kwargs),
    )
    # These tests of overflow take much of the time, and only a debug build asserts them.
    builder = interpreter.interpreter_builder
    patch(undo, builder, options=replace(builder.options, sanitize_overflow=False))


def _launch(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
    if warmup:
        return
    function, signature = kernel.rewrite(), inspect.signature(kernel.fn)
    bound = signature.bind(*args, **{k: v for k, v in kwargs.items() if k in kernel.arg_names})
    bound.apply_defaults()
    sizes = [*map(int, grid({**kwargs, **bound.arguments}) if callable(grid) else grid), 1, 1][:3]
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    with ExitStack() as undo:
        given = _on_host(undo, function, bound.arguments)
        languages = SimpleNamespace(__globals__={"tl": tl, "core": tl.core})
        undo.callback(interpreter._patch_lang(languages).restore)
        patch(undo, tl.tensor, __index__=lambda scalar: int(scalar.handle.data.item()))
        launches.append(memory := Memory(kernel.fn.__name__))
        undo.callback(launches.pop)
        arguments = {
            name: _argument(memory, name, value, signature.parameters[name].annotation)
            for name, value in given.items()
        }
        interpreter.interpreter_builder.set_grid_dim(*sizes)
        programs = list(product(*map(range, sizes)))

        def run(log: AccessLog) -> None:
            memory.log = log
            interpreter.interpreter_builder.set_grid_idx(*programs[log.program])
            function(**arguments)

        log = AccessLog()
        for turn in range(len(programs)):
            log.program = turn
            run(log)
        require_no_race(log, len(programs), run, memory.element_text)


def _on_host(undo: ExitStack, function: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments, with a GPU's tensors copied to the CPU until the launch is over."""
    if all(storage.device.type == "cpu" for storage in _storages(tuple(arguments.values()))):
        return arguments
    executor = interpreter.GridExecutor(function, [], None)
    copies: dict[str, Any] = executor._init_args_hst((), arguments)[1]
    undo.callback(executor._restore_args_dev, (), (), arguments, copies)
    return copies


def _storages(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return [storage for each in value for storage in _storages(each)]
    if isinstance(value, interpreter.TensorDescriptor | interpreter.triton.runtime.TensorWrapper):
        return _storages(value.base)
    return [value.untyped_storage()] if hasattr(value, "data_ptr") else []


def _argument(memory: Memory, name: str, value: Any, annotation: object = "") -> Any:
    """Return what a compiled kernel would receive. A float is a float32 unless it is annotated."""
    jit = import_module("triton.runtime.jit")
    declared = jit._normalize_ty(annotation)
    if "constexpr" in declared:
        return value
    if isinstance(value, tuple):
        items = [_argument(memory, f"{name}[{at}]", each) for at, each in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, int | float):
        is_typed = declared in jit.type_canonicalisation_dict.values()
        dtype = tl.str_to_ty(declared if is_typed else jit.mangle_type(value), None)
        return interpreter.interpreter_semantic.scalar_constant(value, dtype)
    converted = interpreter._implicit_cvt(value)
    for storage in _storages(value):
        pointer = getattr(converted.handle, "base", converted.handle)
        pointer.data = memory.tagged(pointer.data, name, storage)
    return converted
