"""Run an operator as a PIR static program, which is built through `python_api`."""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import paddle
from paddle.autograd import ir_backward
from paddle.base import core
from paddle.decomposition import decompose

from opvet.call.hooks import Tap
from opvet.compare.precision import Array
from opvet.frameworks.explicit import Differentiable
from opvet.frameworks.patching import patch
from opvet.optest.api import PythonApi
from opvet.optest.spec import Passes, as_array, fill, types_of

# With this flag, an executor runs its program in the calling thread, and starts no thread pool.
_IN_ONE_THREAD = "FLAGS_enable_pir_in_executor_trace_run"


class _Misfit(Exception):
    """A program's outputs are not known to have the names, shapes and dtypes of the cotangents."""


@dataclass(frozen=True)
class _BuiltProgram:
    program: Any
    fetches: dict[Any, Any]
    """These are the outputs by name, and any gradients by their input's position."""
    scope: Any
    executor: Any


@dataclass
class Pir(Differentiable):
    """This builds one program for each set of dtypes and gradients that is asked of it."""

    api: PythonApi
    place: Any
    only: Collection[str] | None
    reset_rng: Callable[[], None]
    """This is called before each run, to fix the random state."""
    tap: Tap
    primitive_forward: bool = False
    primitive_backward: bool = False

    def __post_init__(self) -> None:
        self._built: dict[object, _BuiltProgram] = {}
        self._is_guarded = False

    def __call__(self, arrays: Sequence[Array]) -> dict[str, Array]:
        return self.tap.forward(lambda given: self._run(given, (), {}), arrays)

    def pull(
        self, arrays: Sequence[Array], wrt: Sequence[int], cotangents: dict[str, Array]
    ) -> list[Array | None]:
        gradients = self._run(arrays, wrt, cotangents)
        return [gradients.get(index) for index in wrt]

    def both_passes(
        self, arrays: Sequence[Array], wrt: Sequence[int], cotangents: dict[str, Array]
    ) -> Passes | None:
        """Run one program for outputs and gradients. Return None if the cotangents may not fit."""
        try:
            results = self._run(arrays, wrt, cotangents, must_fit=True)
        except _Misfit:
            return None
        outputs = {name: results[name] for name in cotangents}
        return Passes(outputs, [results.get(index) for index in wrt])

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Switch to static mode. That is slow, so a caller may do it once around many runs."""
        if self._is_guarded:
            yield
            return
        with ExitStack() as stack:
            stack.enter_context(primitives(self.primitive_forward, self.primitive_backward))
            stack.enter_context(paddle.pir_utils.IrGuard())
            stack.callback(paddle.set_flags, paddle.get_flags(_IN_ONE_THREAD))
            paddle.set_flags({_IN_ONE_THREAD: True})
            # Paddle records the Python stack in each operator that it builds, at great cost.
            patch(stack, sys, tracebacklimit=0)
            patch(stack, self, _is_guarded=True)
            yield

    def misinferred(self, arrays: Sequence[Array], results: dict[str, Array]) -> list[str] | None:
        """List the outputs that symbolic inference gets wrong. Return None if it has no answer."""
        built, pir = self._build(arrays, (), {}), paddle.base.libpaddle.pir
        if not pir.all_ops_defined_symbol_infer(built.program):
            return None
        analysis = pir.get_shape_constraint_ir_analysis(built.program)

        def fits(output: Any, result: Array) -> bool:
            data = result.ravel().tolist() if result.dtype.kind == "i" else []
            return bool(analysis.get_shape_or_data_for_var(output).is_equal(result.shape, data))

        dense = {name: out for name, out in built.fetches.items() if out.is_dense_tensor_type()}
        try:
            return [name for name, output in dense.items() if not fits(output, results[name])]
        except ValueError:  # What it inferred is an expression, with no value to compare.
            return None

    def _run(
        self,
        arrays: Sequence[Array],
        wrt: Sequence[int],
        seeds: dict[str, Array],
        must_fit: bool = False,
    ) -> dict[Any, Array]:
        with self.guard():
            built = self._build(arrays, wrt, seeds, must_fit)
            if not built.fetches:
                return {}
            lods = [operand.lod for operand in self.api.spec.inputs] + [None] * len(seeds)
            feed = {
                f"data_{at}": fill(core.DenseTensor(), array, self.place, lod)
                for at, (array, lod) in enumerate(
                    zip([*arrays, *seeds.values()], lods, strict=True)
                )
            }
            self.reset_rng()
            fetches = list(built.fetches.values())
            results = built.executor.run(
                built.program, feed, fetches, scope=built.scope, return_numpy=False
            )
        return dict(zip(built.fetches, map(as_array, results), strict=True))

    def _build(
        self,
        arrays: Sequence[Array],
        wrt: Sequence[int],
        seeds: dict[str, Array],
        must_fit: bool = False,
    ) -> _BuiltProgram:
        key = (*(array.dtype for array in arrays), *wrt, *seeds)
        if key not in self._built:
            program = paddle.static.Program()
            with paddle.static.program_guard(program, paddle.static.Program()):
                data = [
                    _data(at, array, at in wrt)
                    for at, array in enumerate([*arrays, *seeds.values()])
                ]
                fetches: dict[Any, Any] = self._outputs(program, data[: len(arrays)])
                cotangents = dict(zip(seeds, data[len(arrays) :], strict=True))
                if must_fit and types_of(fetches) != types_of(cotangents):
                    raise _Misfit
                if wrt:
                    found = _gradients(fetches, [data[at] for at in wrt], cotangents)
                    fetches |= zip(wrt, found, strict=True)
            fetches = {name: value for name, value in fetches.items() if value is not None}
            self._built[key] = _BuiltProgram(
                program, fetches, core.Scope(), paddle.static.Executor(self.place)
            )
        return self._built[key]

    def _outputs(self, program: Any, inputs: list[Any]) -> dict[str, Any]:
        outputs = self.api(inputs)
        if self.primitive_forward:
            outputs = dict(zip(outputs, decompose(program, list(outputs.values())), strict=True))
        return {
            name: out for name, out in outputs.items() if self.only is None or name in self.only
        }


def _data(position: int, array: Array, tracked: bool) -> Any:
    dtype = paddle.pir.core.convert_np_dtype_to_dtype_(array.dtype.name)
    # `paddle.static.data` comes down to this call, after much slow checking of its arguments.
    value = paddle._pir_ops.data(f"data_{position}", array.shape, dtype, core.Place())
    value.stop_gradient = not tracked
    return value


def _gradients(outputs: dict[str, Any], sources: list[Any], given: dict[str, Any]) -> list[Any]:
    ends, seeds = [outputs[name] for name in given], list(given.values())
    for end, seed in zip(ends, seeds, strict=True):
        seed.set_type(end.type())  # The inferred shape may have unknown sizes.
    return list(ir_backward.grad(ends, sources, seeds, allow_unused=True))


@contextmanager
def primitives(forward: bool, backward: bool) -> Iterator[None]:
    """Set whether operators, and their gradients, are rewritten into primitive ones."""
    before = core._is_fwd_prim_enabled(), core._is_bwd_prim_enabled()
    core._set_prim_forward_enabled(forward)
    core._set_prim_backward_enabled(backward)
    try:
        yield
    finally:
        core._set_prim_forward_enabled(before[0])
        core._set_prim_backward_enabled(before[1])
