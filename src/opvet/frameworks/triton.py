"""Triton's interpreter, made fit to judge a kernel on a CPU.

While a check runs, every access to memory is held to its tensor, numbers and syntax mean what they
mean to the compiler, and the autotuner takes the configuration that it is told to. All of that
replaces private parts of Triton, so it is refused outside the releases in `TESTED`.
"""

import ast
import builtins
import ctypes
import gc
import inspect
import math
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce
from importlib import import_module
from importlib.util import find_spec
from itertools import product, takewhile
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any, NoReturn, TypeAlias

import ml_dtypes
import numpy as np

from opvet.compare.precision import Array
from opvet.findings import Finding, Inconclusive, Mismatch, Place
from opvet.frameworks.patching import patch

TESTED = ("3.6", "3.7", "3.8", "3.9")

_INTERPRETER = "triton.runtime.interpreter"
_TRUE = ("1", "true", "on", "yes", "y")
_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# Addresses have at most 48 bits. Those from this one up say which argument a pointer came from,
# and so follow each lane through arithmetic, `where` and reshaping.
_TAG_SHIFT = 52

_Combine: TypeAlias = Callable[[list[Array], list[Array]], list[Array]]

# Triton's modules. They are imported by the first check that needs them.
interpreter: Any = None
tl: Any = None

_launches: list["_Memory"] = []
_tunings: list["_Tuning"] = []
_rewritten: dict[object, object] = {}


@contextmanager
def interpreting() -> Iterator[None]:
    """A context in which interpreted kernels are checked. It may be nested."""
    with ExitStack() as undo:
        if _load() and interpreter.InterpretedFunction.run not in (_launch, _refuse_release):
            if _release() in TESTED:
                _patch_launches(undo)
                _patch_memory(undo)
                _patch_numbers(undo)
                _patch_reductions(undo)
                _patch_autotuner(undo)
            else:
                patch(undo, interpreter.InterpretedFunction, run=_refuse_release)
                patch(undo, interpreter.triton.runtime.Autotuner, _bench=_refuse_release)
        yield


def configurations() -> Iterator[str]:
    """Put each autotune configuration in force in turn, and yield its title.

    The first title is empty, and that round shows which autotuners run. Round k gives each of them
    its k-th configuration.
    """
    tuning = _Tuning()
    _tunings.append(tuning)
    try:
        yield ""
        while titles := tuning.titles.get(tuning.round + 1):
            tuning.round += 1
            tuning.chosen.clear()
            yield "; ".join(titles.values())
    finally:
        _tunings.remove(tuning)


def _load() -> bool:
    """Whether kernels may be interpreted. An operator may import Triton only when it is called."""
    global interpreter, tl
    is_asked_for = os.environ.get("TRITON_INTERPRET", "").lower() in _TRUE
    if _INTERPRETER not in sys.modules and not (is_asked_for and find_spec("triton")):
        return False
    interpreter, tl = import_module(_INTERPRETER), import_module("triton.language")
    return True


def _release() -> str:
    return ".".join(interpreter.triton.__version__.split(".")[:2])


def _refuse_release(*_: object, **__: object) -> NoReturn:
    message = (
        f"opvet cannot watch the interpreter of Triton {_release()}, so a kernel could leave its "
        f"tensors unseen. Run on a GPU, or: pip install 'triton>={TESTED[0]},<={TESTED[-1]}.99'"
    )
    raise Inconclusive(Finding("unsupported", message))


def _refuse(feature: str) -> NoReturn:
    places = _kernel_places()
    message = f"Triton's interpreter lacks {feature}, used at {places[0]}. Check this on a GPU."
    raise Inconclusive(Finding("unsupported", message, places=places))


def _kernel_places() -> tuple[Place, ...]:
    """The lines of the running kernel and of its device functions, innermost first."""
    hidden = (f"{Path(interpreter.triton.__file__).parent}{os.sep}", __file__)
    stack = traceback.walk_stack(sys._getframe())
    inside = takewhile(lambda entry: entry[0].f_code is not _launch.__code__, stack)
    places = [Place(frame.f_code.co_filename, line) for frame, line in inside]
    own = [place for place in places if not place.file.startswith(hidden)]
    return tuple(dict.fromkeys(own or places))


# Launches


def _patch_launches(undo: ExitStack) -> None:
    own_rewriting = interpreter.FunctionRewriter.ast_transformer.visit
    rewriter = SimpleNamespace(visit=lambda tree: own_rewriting(_Rewriter().visit(tree)))
    patch(undo, interpreter.FunctionRewriter, ast_transformer=rewriter)
    patch(undo, interpreter.interpreter_semantic, callee=_callee, logical=_logical, loop=_loop)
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
        _launches.append(memory := _Memory(kernel.fn.__name__))
        undo.callback(_launches.pop)
        arguments = {
            name: _argument(memory, name, value, signature.parameters[name].annotation)
            for name, value in given.items()
        }
        interpreter.interpreter_builder.set_grid_dim(*sizes)
        for program in product(*map(range, sizes)):
            interpreter.interpreter_builder.set_grid_idx(*program)
            function(**arguments)


def _on_host(undo: ExitStack, function: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments, with tensors of a GPU copied to the CPU until the launch is over."""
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


def _argument(memory: "_Memory", name: str, value: Any, annotation: object = "") -> Any:
    """What a compiled kernel would receive. A float, for one, is a float32 unless annotated."""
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


# Syntax that means one thing to Python and another to the compiler


class _Rewriter(ast.NodeTransformer):
    """Sends a kernel's calls, logic and loops to `_callee`, `_logical` and `_loop`."""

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


def _callee(function: Any) -> Any:
    """What the compiler would call. The interpreter misses all that was imported by name."""
    if function is builtins.min or function is builtins.max:
        return partial(_extreme, function)
    if isinstance(function, interpreter.triton.JITFunction):
        return _interpreted(function.fn)
    if not isinstance(function, FunctionType):
        return function
    if function.__module__ == "triton.language.extra.libdevice":  # It holds only empty stubs.
        libdevice = import_module("triton.language.extra.cuda.libdevice")
        name = function.__name__
        function = getattr(libdevice, name, None) or _refuse(f"libdevice's {name}")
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


# Memory


@dataclass
class _Memory:
    """What one launch may touch.

    A pointer is held to the storage of its argument. That is wider than a view, since a launcher
    may pass `buffer[0]` to stand for the whole buffer. A pointer made from an integer has no
    argument, and may lie in any tensor that is alive.
    """

    kernel: str
    names: list[str] = field(default_factory=lambda: [""])
    spans: Array = field(default_factory=lambda: np.zeros((1, 3), np.int64))
    """For each tag, the start of the storage, its end, and the argument's own address."""
    others: set[tuple[int, int]] = field(default_factory=set)
    """The storages that have been found for pointers with no tag."""

    def tagged(self, pointer: Array, name: str, storage: Any) -> Array:
        tag = np.uint64(len(self.names) << _TAG_SHIFT)
        self.names.append(name)
        self.spans = np.vstack([self.spans, [*_span(storage), int(pointer.item())]])
        return pointer + tag

    def checked(self, verb: str, pointers: Array, mask: Array | bool, itemsize: int) -> Array:
        """The plain addresses, if all those that are not masked off are in bounds."""
        tags, addresses = _untagged(pointers)
        spans = self.spans[np.where((tags > 0) & (tags < len(self.spans)), tags, 0)]
        is_outside = (addresses < spans[..., 0]) | (addresses + itemsize > spans[..., 1])
        is_outside &= np.asarray(mask, bool)
        if is_outside.any():
            tags, strays = tags[is_outside], addresses[is_outside]
            is_stray = np.ones(strays.shape, bool)
            is_stray[tags == 0] = self._in_no_tensor(strays[tags == 0], itemsize)
            if is_stray.any():
                tag, address = int(tags[is_stray][0]), int(strays[is_stray][0])
                raise Mismatch(self._finding(verb, tag, address, itemsize, int(is_stray.sum())))
        return addresses.view(np.uint64)

    def _in_no_tensor(self, addresses: Array, itemsize: int) -> Array:
        is_stray = np.ones(addresses.shape, bool)
        for generation in (None, 0, 1, 2):  # The young are few, and are the likeliest.
            if generation is not None and is_stray.any():
                self.others |= _live_spans(generation)
            for start, end in [*self.spans[:, :2], *self.others]:
                is_stray &= (addresses < start) | (addresses + itemsize > end)
        return is_stray

    def _finding(self, verb: str, tag: int, address: int, itemsize: int, lanes: int) -> Finding:
        name, what = "", f"address {address:#x}, which is in no tensor"
        if 0 < tag < len(self.names):
            start, end, origin = map(int, self.spans[tag])
            first, last = -((origin - start) // itemsize), (end - origin) // itemsize - 1
            extent = f"holds elements {first} to {last}" if last >= first else "is empty"
            name = self.names[tag]
            what = f"element {(address - origin) // itemsize} of {name}, whose memory {extent}"
        places = _kernel_places()
        message = (
            f"Kernel {self.kernel} {verb} {what}\n"
            f"  at {places[0]}, in program {interpreter.interpreter_builder.grid_idx}\n"
            f"  lanes that are outside and not masked off: {lanes}"
        )
        return Finding("out-of-bounds", message, tensor=name, places=places)


def _untagged(pointers: Array) -> tuple[Array, Array]:
    """Tags and addresses. The nearest tag is taken, since an offset may be negative."""
    signed = np.asarray(pointers).view(np.int64)
    tags = np.asarray((signed + (1 << _TAG_SHIFT - 1)) >> _TAG_SHIFT)
    return tags, np.asarray(signed - (tags << _TAG_SHIFT))


def _span(storage: Any) -> tuple[int, int]:
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _live_spans(generation: int) -> set[tuple[int, int]]:
    torch = sys.modules["torch"]
    kinds = (torch.Tensor, torch.nn.Parameter)
    tensors = [each for each in gc.get_objects(generation) if type(each) in kinds]
    dense = [each for each in tensors if each.is_cpu and torch._C._has_storage(each)]
    return {_span(tensor.untyped_storage()) for tensor in dense}


def _patch_memory(undo: ExitStack) -> None:
    """Every access, by block pointer or descriptor too, ends in one of four native functions."""
    native = SimpleNamespace(**vars(interpreter._interpreter))

    def load(pointers: Array, mask: Array, other: Array, dtype: np.dtype[Any]) -> Any:
        addresses = _launches[-1].checked("loads", pointers, mask, dtype.itemsize)
        bits = np.dtype(f"u{dtype.itemsize}")  # The native code knows only NumPy's own types.
        return native.load(addresses, mask, np.asarray(other).view(bits), bits).view(dtype)

    def store(pointers: Array, values: Array, mask: Array) -> None:
        addresses = _launches[-1].checked("stores to", pointers, mask, values.itemsize)
        native.store(addresses, values.view(f"u{values.itemsize}"), mask)

    def update(operation: Any, pointers: Array, values: Array, mask: Array, order: Any) -> Any:
        addresses = _launches[-1].checked("updates", pointers, mask, values.itemsize)
        if values.dtype == _BFLOAT16 and operation == native.RMW_OP.FADD:
            return _add_atomically(addresses, values, mask)
        return native.atomic_rmw(operation, addresses, values, mask, order)

    def swap(pointers: Array, expected: Array, values: Array, order: Any) -> Any:
        addresses = _launches[-1].checked("updates", pointers, True, values.itemsize)
        bits = f"u{values.itemsize}"
        old = native.atomic_cas(addresses, expected.view(bits), values.view(bits), order)
        return old.view(values.dtype)

    def to_integer(builder: Any, pointer: Any, dtype: Any) -> Any:
        plain = interpreter.TensorHandle(_untagged(pointer.data)[1], pointer.dtype)
        return builder.create_bitcast(plain, dtype)

    patch(undo, interpreter._interpreter, load=load, store=store, atomic_rmw=update)
    patch(undo, interpreter._interpreter, atomic_cas=swap)
    patch(undo, interpreter.InterpreterBuilder, create_ptr_to_int=to_integer)


def _add_atomically(addresses: Array, values: Array, mask: Array) -> Array:
    old = np.zeros_like(values)
    for lane in zip(*np.nonzero(mask), strict=True):
        bits = (ctypes.c_uint16 * 1).from_address(int(addresses[lane]))
        cell = np.asarray(bits).view(values.dtype)
        old[lane] = cell[0]
        cell += values[lane]
    return old


# Numbers


def _patch_numbers(undo: ExitStack) -> None:
    """The interpreter computes on bfloat16's bits as integers, and rounds by cutting them off."""
    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle
    own_dtype, own_binary = interpreter._get_np_dtype, builder.binary_op
    dtypes = {"bf16": _BFLOAT16}

    def dtype_of(dtype: Any) -> Any:
        if (name := dtype.scalar.name) not in dtypes:
            dtypes[name] = own_dtype(dtype)
        return dtypes[name]

    def binary(self: Any, left: Any, right: Any, operation: Any) -> Any:
        result = own_binary(self, left, right, operation)  # A comparison keeps its operands' type.
        return handle(result.data, tl.int1) if result.data.dtype == bool else result

    convert = partial(_converted, interpreter._convert_float)
    patch(undo, interpreter, _get_np_dtype=dtype_of, _convert_float=convert)
    patch(
        undo,
        builder,
        binary_op=binary,
        create_minnumf=lambda self, left, right: binary(self, left, right, np.fmin),
        create_maxnumf=lambda self, left, right: binary(self, left, right, np.fmax),
        cast_impl=lambda _, source, to: handle(source.data.astype(dtype_of(to)), to.scalar),
        get_bf16=lambda _, value: handle(np.array([value], _BFLOAT16), tl.bfloat16),
        create_extern_elementwise=_call_libdevice,
        create_inline_asm=lambda *_: _refuse("inline assembly"),
    )


_FLOATS: dict[str, Any] = {
    "fp64": np.float64,
    "fp32": np.float32,
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp8e5": ml_dtypes.float8_e5m2,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e4b8": ml_dtypes.float8_e4m3fnuz,
    "fp8e5b16": ml_dtypes.float8_e5m2fnuz,
}


def _converted(own: Any, data: Array, source: Any, target: Any, rounding: Any) -> Any:
    """The bits of `data` in another floating type. A GPU's conversions to 8 bits saturate."""
    if source.name not in _FLOATS or target.name not in _FLOATS:
        return own(data, source, target, rounding)
    exact, dtype = data.view(_FLOATS[source.name]).astype(np.float64), _FLOATS[target.name]
    if target.is_fp8():
        largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        exact = np.clip(exact, -largest, largest)
    nearest = exact.astype(dtype)
    bits = nearest.view(f"u{nearest.itemsize}")
    if rounding == interpreter._ir.ROUNDING_MODE.RTZ:
        return bits - (np.abs(nearest.astype(np.float64)) > np.abs(exact))
    return bits


def _call_libdevice(
    builder: Any, library: str, path: str, symbol: str, args: list[Any], result: Any, is_pure: bool
) -> Any:
    """Compute in float64, and round once. A last letter may give the type, as in `__nv_tanhf`."""
    name, known = symbol.removeprefix("__nv_").removeprefix("fast_"), _libdevice()
    function = known.get(name) or (name[-1] in "fd" and known.get(name[:-1])) or _refuse(symbol)
    wide = [x.data.astype(np.float64) if x.data.dtype.kind == "f" else x.data for x in args]
    values = np.asarray(function(*wide)).astype(interpreter._get_np_dtype(result))
    return interpreter.TensorHandle(values, result.scalar)


@cache
def _libdevice() -> dict[str, Any]:
    special = import_module("scipy.special")
    in_numpy = (
        "abs fabs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan "
        "sinh cosh tanh hypot fmod copysign nextafter ldexp signbit isnan isinf isfinite"
    )
    in_scipy = "erf erfc erfcx erfinv erfcinv exp10 j0 j1 y0 y1 jn yn"
    inverses = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    rounded: dict[str, Any] = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
    rounded |= {"div": np.divide, "rcp": np.reciprocal, "sqrt": np.sqrt}
    return {
        **{name: getattr(np, name) for name in in_numpy.split()},
        **{name: getattr(special, name) for name in in_scipy.split()},
        **{f"a{name}": getattr(np, f"arc{name}") for name in inverses},
        **{f"{kind}{name}_rn": function for name, function in rounded.items() for kind in "fd"},
        **dict.fromkeys(("pow", "powi"), np.power),
        **dict.fromkeys(("nearbyint", "llrint", "float2int_rn", "double2int_rn"), np.rint),
        **dict.fromkeys(("round", "llround"), lambda x: np.trunc(x) + np.trunc(2 * np.modf(x)[0])),
        **dict.fromkeys(("rsqrt", "frsqrt_rn"), lambda x: 1 / np.sqrt(x)),
        "llabs": np.abs,
        "finite": np.isfinite,
        "fdivide": np.divide,
        "scalbn": np.ldexp,
        "fma": lambda x, y, z: x * y + z,
        "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
        "lgamma": special.gammaln,
        "tgamma": special.gamma,
        "normcdf": special.ndtr,
        "normcdfinv": special.ndtri,
        "cyl_bessel_i0": special.i0,
        "cyl_bessel_i1": special.i1,
    }


# Reductions and scans


class _Branches(Exception):
    """A combining function has an `if`, and so cannot take whole blocks."""


def _patch_reductions(undo: ExitStack) -> None:
    """A GPU combines in a tree. Term by term, a half-precision sum stalls, and Python is slow."""
    reductions, scans = interpreter.ReduceOps, interpreter.ScanOps
    patch(
        undo,
        reductions,
        sum=lambda reduction, block: _reduced(reduction, [block], _added)[0],
        generic_reduce=_by_blocks(_reduced, reductions.generic_reduce),
    )
    patch(
        undo,
        scans,
        cumsum=lambda scan, block: _scanned(scan, [block], _added),
        generic_scan=_by_blocks(_scanned, scans.generic_scan),
    )


def _added(left: list[Array], right: list[Array]) -> list[Array]:
    return [left[0] + right[0]]


def _by_blocks(in_a_tree: Any, term_by_term: Any) -> Callable[[Any, Any], Any]:
    def truth(block: Any) -> NoReturn:
        raise _Branches

    def apply(operation: Any, blocks: Any) -> Any:
        def combine(left: list[Array], right: list[Array]) -> list[Array]:
            operands = map(operation.to_tensor, left + right, [x.dtype for x in blocks] * 2)
            found = _callee(operation.combine_fn)(*operands)
            results = found if isinstance(found, tuple) else (found,)
            tensors = map(interpreter.interpreter_semantic.to_tensor, results)
            return [np.broadcast_to(each.handle.data, left[0].shape) for each in tensors]

        with ExitStack() as undo, suppress(_Branches):
            patch(undo, tl.tensor, __bool__=truth)
            return in_a_tree(operation, blocks, combine)
        return term_by_term(operation, blocks)

    return apply


def _reduced(reduction: Any, blocks: Any, combine: _Combine) -> list[Any]:
    axis, shape = reduction.axis, blocks[0].handle.data.shape
    terms = [block.handle.data for block in blocks]
    terms = [x.ravel() if axis is None else np.moveaxis(x, axis, 0) for x in terms]
    while len(terms[0]) > 1:  # The length of a block is a power of two.
        terms = combine([x[::2] for x in terms], [x[1::2] for x in terms])
    totals = [
        x.reshape([1] * len(shape)) if axis is None else np.moveaxis(x, 0, axis) for x in terms
    ]
    totals = totals if reduction.keep_dims else [total.squeeze(axis) for total in totals]
    return list(map(reduction.to_tensor, totals, [block.dtype for block in blocks]))


def _scanned(scan: Any, blocks: Any, combine: _Combine) -> list[Any]:
    sums = [np.moveaxis(block.handle.data, scan.axis, 0) for block in blocks]
    for level in range(len(sums[0]).bit_length() - 1):
        step = 2**level
        longer = combine([np.roll(x, step, 0) for x in sums], sums)
        sums = [np.concatenate([x[:step], y[step:]]) for x, y in zip(sums, longer, strict=True)]
    sums = [np.ascontiguousarray(np.moveaxis(x, 0, scan.axis)) for x in sums]
    return list(map(scan.to_tensor, sums, [block.dtype for block in blocks]))


# Autotuning


@dataclass(eq=False)
class _Tuning:
    """One pass over the configurations."""

    thread: int = field(default_factory=threading.get_ident)
    round: int = 0
    titles: dict[int, dict[object, str]] = field(default_factory=dict)
    """For each round, what each autotuner will take."""
    chosen: dict[object, dict[object, object]] = field(default_factory=dict)
    """Stands in for each autotuner's cache, which is left as it was."""
    is_settled: bool = False
    """Whether the autotuner that is at work has found a configuration that runs."""


def _patch_autotuner(undo: ExitStack) -> None:
    """Tuning goes on as usual, hooks and all, but the one configuration that is run wins."""
    autotuner = interpreter.triton.runtime.Autotuner
    own_prune, own_bench = autotuner.prune_configs, autotuner._bench
    outside = _Tuning()

    def tuning() -> _Tuning:
        # On a GPU, a backward pass has a thread of its own.
        mine = [each for each in _tunings if each.thread == threading.get_ident()]
        return (mine or _tunings or [outside])[-1]

    def choices(tuner: Any) -> Any:
        if not _is_interpreted(tuner):
            return vars(tuner)["cache"]
        return tuning().chosen.setdefault(tuner, {})

    def prune(tuner: Any, kwargs: dict[str, Any]) -> Any:
        configs = own_prune(tuner, kwargs)
        return _in_turn(tuning(), tuner, list(configs)) if _is_interpreted(tuner) else configs

    def bench(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        trial = partial(own_bench, tuner, *args, **kwargs)
        return _timed(tuning(), tuner, trial) if _is_interpreted(tuner) else trial()

    stand_in = property(choices, lambda tuner, value: vars(tuner).update(cache=value))
    patch(undo, autotuner, cache=stand_in, prune_configs=prune, _bench=bench)


def _is_interpreted(kernel: Any) -> bool:
    while hasattr(kernel, "fn") and not isinstance(kernel, interpreter.InterpretedFunction):
        kernel = kernel.fn
    return isinstance(kernel, interpreter.InterpretedFunction)


def _in_turn(tuning: _Tuning, tuner: Any, configs: list[Any]) -> list[Any]:
    """`configs`, this round's first. Those that the kernel cannot tell apart count once."""
    distinct: dict[tuple[str, object], int] = {}
    for at, config in enumerate(configs):
        seen = [f"{k}={v}" for k, v in config.all_kwargs().items() if k in tuner.arg_names]
        distinct.setdefault((", ".join(seen), config.pre_hook), at)
    for turn, (settings, _) in enumerate(distinct):
        tuning.titles.setdefault(turn, {})[tuner] = f"{settings} in {tuner.base_fn.__name__}"
    first = list(distinct.values())[tuning.round % len(distinct)]
    tuning.is_settled = False
    return configs[first:] + configs[:first]


def _timed(tuning: _Tuning, tuner: Any, trial: Callable[[], object]) -> list[float]:
    """Run the first configuration that compiles, since a trial's side effects are a known fault."""
    if tuning.is_settled:
        return [math.inf] * 3
    with ExitStack() as undo:
        patch(undo, tuner, do_bench=lambda launch, quantiles: launch())
        try:
            trial()
        except AssertionError as error:
            if traceback.extract_tb(error.__traceback__)[-1].name != "_new_static_assert":
                raise
            return [math.inf] * 3
    tuning.is_settled = True
    return [0.0] * 3
