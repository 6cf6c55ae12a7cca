"""The operator as a static program: in PIR through `python_api`, or by its legacy name."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
from paddle.autograd import ir_backward
from paddle.base import core
from paddle.decomposition import decompose

from opvet.compare.precision import Array
from opvet.frameworks.explicit import Differentiable
from opvet.optest.api import Api, legacy_attrs
from opvet.optest.spec import Spec, from_paddle, to_paddle


@dataclass(frozen=True)
class Built:
    program: Any
    fetches: dict[Any, Any]
    scope: Any
    executor: Any


class Graph(Differentiable):
    """Builds one program for each set of dtypes and gradients that is asked of it.

    `only` limits the outputs, and `hold` is run before each execution to fix the random state.
    """

    def __init__(
        self, spec: Spec, place: Any, only: Collection[str] | None, hold: Callable[[], None]
    ) -> None:
        self._spec, self._place, self._only, self._hold = spec, place, only, hold
        self._built: dict[object, Built] = {}

    def __call__(self, arrays: Sequence[Array]) -> dict[str, Array]:
        return {name: as_array(tensor) for name, tensor in self.fetch(arrays).items()}

    def pull(
        self, arrays: Sequence[Array], wrt: Sequence[int], cotangents: dict[str, Array]
    ) -> list[Array | None]:
        fetched = self.fetch(arrays, wrt, cotangents)
        return [as_array(fetched[index]) if index in fetched else None for index in wrt]

    def fetch(
        self,
        arrays: Sequence[Array],
        wrt: Sequence[int] = (),
        cotangents: dict[str, Array] | None = None,
    ) -> dict[Any, Any]:
        """Paddle's own tensors: outputs by name or, given cotangents, gradients by position."""
        seeds = cotangents or {}
        with self.guard():
            built = self.built(arrays, wrt, seeds)
            if not built.fetches:
                return {}
            feed = {
                input_name(at): self._dense(array, value.lod)
                for at, (array, value) in enumerate(zip(arrays, self._spec.inputs, strict=True))
            }
            feed |= {f"seed_{at}": self._dense(seed) for at, seed in enumerate(seeds.values())}
            self._hold()
            results = built.executor.run(
                built.program,
                feed,
                list(built.fetches.values()),
                scope=built.scope,
                return_numpy=False,
            )
        return dict(zip(built.fetches, results, strict=True))

    def built(self, arrays: Sequence[Array], wrt: Sequence[int], seeds: dict[str, Array]) -> Built:
        key = (*(array.dtype for array in arrays), *wrt, *seeds)
        if key not in self._built:
            program = paddle.static.Program()
            with paddle.static.program_guard(program, paddle.static.Program()):
                inputs = [self._data(input_name(at), array) for at, array in enumerate(arrays)]
                for index in wrt:
                    inputs[index].stop_gradient = False
                outputs = self._forward(program, inputs)
                fetches: dict[Any, Any] = {
                    name: output
                    for name, output in outputs.items()
                    if self._only is None or name in self._only
                }
                if wrt:
                    fed = [self._data(f"seed_{at}", seed) for at, seed in enumerate(seeds.values())]
                    ends = [outputs[name] for name in seeds]
                    found = self._backward(ends, [inputs[index] for index in wrt], fed)
                    pairs = zip(wrt, found, strict=True)
                    fetches = {index: gradient for index, gradient in pairs if gradient is not None}
            self._built[key] = Built(
                program, fetches, core.Scope(), paddle.static.Executor(self._place)
            )
        return self._built[key]

    @abstractmethod
    def guard(self) -> AbstractContextManager[object]: ...

    @abstractmethod
    def _forward(self, program: Any, inputs: list[Any]) -> dict[str, Any]: ...

    @abstractmethod
    def _backward(self, ends: list[Any], sources: list[Any], seeds: list[Any]) -> list[Any]: ...

    def _data(self, name: str, array: Array) -> Any:
        variable = paddle.static.data(name, array.shape, array.dtype.name)
        variable.stop_gradient = True
        return variable

    def _dense(self, array: Array, lod: list[list[int]] | None = None) -> Any:
        tensor = core.DenseTensor()
        tensor.set(to_paddle(array), self._place)
        if lod:
            tensor.set_recursive_sequence_lengths(lod)
        return tensor


def input_name(position: int) -> str:
    return f"input_{position}"


def as_array(tensor: Any) -> Array:
    return from_paddle(np.array(tensor))


class Pir(Graph):
    def __init__(self, api: Api, function: Callable[..., Any], *graph: Any) -> None:
        super().__init__(*graph)
        self._api, self._function = api, function

    def guard(self) -> AbstractContextManager[object]:
        guard: AbstractContextManager[object] = paddle.pir_utils.IrGuard()
        return guard

    def _forward(self, program: Any, inputs: list[Any]) -> dict[str, Any]:
        return self._api.call(self._function, inputs)

    def _backward(self, ends: list[Any], sources: list[Any], seeds: list[Any]) -> list[Any]:
        for end, seed in zip(ends, seeds, strict=True):
            seed.set_type(end.type())  # The inferred shape may have unknown sizes.
        return list(ir_backward.grad(ends, sources, seeds, allow_unused=True))


class Decomposed(Pir):
    """PIR with the operator, and its backward, rewritten into primitive operators."""

    forward_too = True

    @contextmanager
    def guard(self) -> Iterator[None]:
        before = core._is_fwd_prim_enabled(), core._is_bwd_prim_enabled()
        _set_prim(self.forward_too, True)
        try:
            with super().guard():
                yield
        finally:
            _set_prim(*before)

    def _forward(self, program: Any, inputs: list[Any]) -> dict[str, Any]:
        outputs = super()._forward(program, inputs)
        return dict(zip(outputs, decompose(program, list(outputs.values())), strict=True))


def _set_prim(forward: bool, backward: bool) -> None:
    core._set_prim_forward_enabled(forward)
    core._set_prim_backward_enabled(backward)


class Legacy(Graph):
    @contextmanager
    def guard(self) -> Iterator[None]:
        with paddle.pir_utils.OldIrGuard():
            yield

    def _data(self, name: str, array: Array) -> Any:
        lods = {input_name(at): value.lod for at, value in enumerate(self._spec.inputs)}
        return (
            paddle.static.default_main_program()
            .global_block()
            .create_var(
                name=name,
                shape=array.shape,
                dtype=to_paddle(array).dtype,
                lod_level=len(lods.get(name) or []),
                stop_gradient=True,
            )
        )

    def _forward(self, program: Any, inputs: list[Any]) -> dict[str, Any]:
        spec, block = self._spec, program.global_block()
        hints = {value.name: to_paddle(value.array).dtype for value in spec.outputs}
        # A twin's outputs widen with its inputs; most operators infer that by themselves.
        widened = {
            to_paddle(value.array).dtype: variable.dtype
            for value, variable in zip(spec.inputs, inputs, strict=True)
        }
        slots = {
            slot: [
                block.create_var(name=name, dtype=widened.get(hints.get(name), hints.get(name)))  # type: ignore[arg-type]
                for name in names
            ]
            for slot, names in spec.output_names().items()
        }
        block.append_op(
            type=spec.op_type, inputs=spec.slots(inputs), outputs=slots, attrs=legacy_attrs(spec)
        )
        named = {variable.name: variable for group in slots.values() for variable in group}
        return {name: named[name] for name in hints} or named

    def _backward(self, ends: list[Any], sources: list[Any], seeds: list[Any]) -> list[Any]:
        for end, seed in zip(ends, seeds, strict=True):
            seed.desc.set_shape(end.shape)
        return list(paddle.static.gradients(ends, sources, seeds))
