"""This module stands in for Paddle's `gradient_checker`, which checks higher derivatives.

Steps, bounds and cotangents are derived, so `eps`, `atol`, `rtol` and `y_grads` are not used.
A wrong derivative always raises.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle
from paddle.autograd import ir_backward

from opvet.call import hooks
from opvet.call.arguments import Arguments
from opvet.call.call import Call, Label
from opvet.compare.precision import Array
from opvet.findings import UsageError
from opvet.frameworks.explicit import Differentiable, Explicit
from opvet.gradient import check_call
from opvet.gradient.factors import RandomFactors
from opvet.optest.names import find_protos, legacy_input_names
from opvet.optest.paddle_env import paddle_mode
from opvet.optest.places import device_place
from opvet.optest.spec import listed

__tracebackhide__ = True


class _Derivative(Differentiable):
    """This is a PIR program as a function of some of its data. It adds its backward to that."""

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

    def next(self) -> "_Derivative":
        """Return the backward of this level, as a function of its inputs and cotangents."""
        gradients = [gradient for gradient in self.gradients if gradient is not None]
        return _Derivative([*self.inputs, *self.seeds], gradients, self._place, self._feeds)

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
    order: int, x: Any, y: Any, x_init: Any = None, place: Any = None, feeds: Any = None, **_: Any
) -> None:
    inputs, outputs = listed(x), listed(y)
    if (x_init is None and not feeds) or not isinstance(inputs[0], paddle.pir.Value):
        raise UsageError(
            "opvet's gradient_checker needs a PIR program and its inputs' values. For old-IR "
            "programs, put Paddle's own gradient_checker.py beside the test."
        )
    given = [feeds[value.name] for value in inputs] if feeds else listed(x_init)
    arrays, rng = [np.asarray(array) for array in given], RandomFactors(0)
    # A second derivative agrees with a wrong first one, so each order up to the last is checked.
    tap = hooks.current().gradient_tap(*_operator_of(inputs, outputs))
    with paddle.static.program_guard(inputs[0].block.program):
        levels = [_Derivative(inputs, outputs, place or device_place(), feeds or {})]
        while len(levels) < order:
            for seed in levels[-1].seeds:
                factors = rng.factors(math.prod(seed.shape))
                arrays.append(factors.reshape(seed.shape).astype(arrays[0].dtype))
            levels.append(levels[-1].next())
    for number, level in enumerate(levels):
        labels = [Label(value.name, value.name) for value in level.inputs]
        name, own = f"the program's derivative of order {number}", arrays[: len(labels)]
        framework = Explicit() if number else Explicit(tap.backward)
        check_call(Call(name, framework, level, own, own, labels.__getitem__), range(len(own)))


def _operator_of(inputs: list[Any], outputs: list[Any]) -> tuple[list[str], list[str]]:
    """Return the names of the operator that gives the outputs, and its slot for each input."""
    operator = outputs[0].get_defining_op()
    name = operator.name().removeprefix("pd_op.")
    try:
        protos = find_protos(name)
    except UsageError:  # No `OpTest` can name it.
        return [], []
    slots = legacy_input_names(protos[-1])
    operands = list(zip(operator.get_input_names(), operator.operands_source(), strict=False))
    found = (next((x for x, source in operands if source.is_same(it)), "") for it in inputs)
    return [name, protos[-1].type], [slots.get(each, each) for each in found]


def _check_eager(order: int, func: Any, x_init: Any, place: Any = None, **_: Any) -> None:
    with paddle_mode(static=False):
        tensors = [paddle.to_tensor(array, place=place) for array in listed(x_init)]
        check_call(Arguments(func, (tensors,)).bind(), range(len(tensors)), order=order)


def _checker(check: Callable[..., None], order: int, parameters: str) -> Callable[..., bool]:
    """Make a function that takes Paddle's parameters in Paddle's order, and refuses any others."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(name, kind) for name in parameters.split()])

    def checker(*args: Any, **options: Any) -> bool:
        check(order, **signature.bind_partial(*args, **options).arguments)
        return True

    return checker


_STATIC = "place program eps atol rtol raise_exception"
_EAGER = "func x y x_init place program atol rtol raise_exception"
grad_check = _checker(_check_program, 1, f"x y fetch_list feeds {_STATIC} x_init")
double_grad_check = _checker(_check_program, 2, f"x y x_init y_grads {_STATIC}")
triple_grad_check = _checker(_check_program, 3, f"x y x_init y_grads x_grads_grads {_STATIC}")
double_grad_check_for_dygraph = _checker(_check_eager, 2, _EAGER)
triple_grad_check_for_dygraph = _checker(_check_eager, 3, _EAGER)
