"""What test files import from `gradient_checker`: higher derivatives, on opvet's engine.

Steps and bounds are derived, so `eps`, `atol` and `rtol` are accepted and not used.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle
from paddle.autograd import ir_backward

from opvet.compare.precision import Array
from opvet.findings import UsageError
from opvet.frameworks.call import Arguments, Call, Label
from opvet.frameworks.explicit import Differentiable, Explicit
from opvet.gradient import check_call
from opvet.gradient.factors import RandomFactors
from opvet.optest.paddle_env import paddle_mode
from opvet.optest.places import device_place


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


class _Level(Differentiable):
    """Outputs of a PIR program as a function of some of its data, extended by their backward."""

    def __init__(
        self, inputs: list[Any], outputs: list[Any], place: Any, feeds: dict[str, Array]
    ) -> None:
        self.inputs, self._outputs, self._place, self._feeds = inputs, outputs, place, feeds
        self._program = inputs[0].block.program
        self._executor = paddle.static.Executor(place)
        count = len(self._program.global_block().ops)
        self.seeds = [
            paddle.static.data(f"seed_{count}_{at}", output.shape, output.dtype)
            for at, output in enumerate(outputs)
        ]
        for value in (*inputs, *outputs, *self.seeds):
            value.stop_gradient = False
        self.gradients = ir_backward.grad(outputs, inputs, self.seeds, allow_unused=True)
        # Later levels add to the program, and would need feeds that this one lacks.
        self._copies = paddle.base.libpaddle.pir.IrMapping()
        self._program = self._program.clone(self._copies)

    def next(self) -> "_Level":
        """The backward of this level, as a function of its inputs and cotangents."""
        gradients = [gradient for gradient in self.gradients if gradient is not None]
        return _Level([*self.inputs, *self.seeds], gradients, self._place, self._feeds)

    def __call__(self, arrays: Sequence[Array]) -> dict[str, Array]:
        idle = [np.zeros(seed.shape, arrays[0].dtype) for seed in self.seeds]
        results = self._run([*arrays, *idle], self._outputs)
        return {f"out[{at}]": result for at, result in enumerate(results)}

    def pull(
        self, arrays: Sequence[Array], wrt: Sequence[int], cotangents: dict[str, Array]
    ) -> list[Array | None]:
        present = [index for index in wrt if self.gradients[index] is not None]
        fetches = [self.gradients[index] for index in present]
        found = dict(zip(present, self._run([*arrays, *cotangents.values()], fetches), strict=True))
        return [found.get(index) for index in wrt]

    def _run(self, arrays: list[Array], fetches: list[Any]) -> list[Array]:
        feed = {
            value.name: array
            for value, array in zip([*self.inputs, *self.seeds], arrays, strict=True)
        }
        copies = [self._copies.look_up(value) for value in fetches]
        return list(self._executor.run(self._program, self._feeds | feed, copies)) if copies else []


def _check_program(
    order: int,
    x: Any,
    y: Any,
    x_init: Any = None,
    *_: Any,
    place: Any = None,
    feeds: dict[str, Array] | None = None,
    **unused: Any,
) -> None:
    __tracebackhide__ = True
    inputs, outputs = _listed(x), _listed(y)
    if (x_init is None and not feeds) or not isinstance(inputs[0], paddle.pir.Value):
        raise UsageError(
            "opvet's gradient_checker needs a PIR program and its inputs' values. For old-IR "
            "programs, put Paddle's own gradient_checker.py beside the test."
        )
    given = [feeds[value.name] for value in inputs] if feeds else _listed(x_init)
    arrays, draws = [np.asarray(array) for array in given], RandomFactors(0)
    with paddle.static.program_guard(inputs[0].block.program):
        level = _Level(inputs, outputs, place or device_place(), feeds or {})
        for _order in range(1, order):
            for seed in level.seeds:
                factors = draws.factors(math.prod(seed.shape))
                arrays.append(factors.reshape(seed.shape).astype(arrays[0].dtype))
            level = level.next()
    names = [value.name for value in level.inputs]
    name = f"the program's derivative of order {order - 1}"
    call = Call(name, Explicit(), level, arrays, arrays, lambda at: Label(names[at], names[at]))
    check_call(call, range(len(arrays)))


def _check_eager(
    order: int,
    func: Callable[..., Any],
    x: Any,
    y: Any,
    x_init: Any = None,
    place: Any = None,
    **unused: Any,
) -> None:
    __tracebackhide__ = True
    with paddle_mode(static=False):
        tensors = [paddle.to_tensor(array, place=place) for array in _listed(x_init)]
        check_call(Arguments(func, (tensors,)).bind(), range(len(tensors)), order=order)


grad_check = functools.partial(_check_program, 1)
double_grad_check = functools.partial(_check_program, 2)
triple_grad_check = functools.partial(_check_program, 3)
double_grad_check_for_dygraph = functools.partial(_check_eager, 2)
triple_grad_check_for_dygraph = functools.partial(_check_eager, 3)
