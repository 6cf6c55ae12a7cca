"""Join a forward and a backward function of NumPy arrays, so that `check_grad` takes them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.call import hooks
from opvet.call.arguments import Arguments, OwnBackward
from opvet.call.call import Call
from opvet.compare.precision import Array, is_inexact
from opvet.compare.structure import leaves
from opvet.findings import UsageError
from opvet.frameworks.explicit import Differentiable, Explicit


def with_backward(forward: Callable[..., Any], backward: Callable[..., Any]) -> OwnBackward:
    """Return an operator that calls `forward`, and whose gradient comes from `backward`.

    `backward` gets the same arguments, then a cotangent for each floating output. It returns a
    gradient for each floating array among the arguments, where None is zero.
    """
    if not (callable(forward) and callable(backward)):
        raise UsageError("with_backward takes two functions: the forward, then the backward.")
    return _Pair(forward, backward)


class _Pair(OwnBackward):
    def __init__(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        self.__name__ = getattr(forward, "__name__", "the kernel")
        self.__wrapped__, self.backward = forward, backward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def differentiable(self, arguments: Arguments, call: Call) -> Call:
        if call.framework.name != Explicit.name:
            raise UsageError(
                f"{call.name} comes from with_backward, which takes NumPy arrays, "
                f"not {call.framework.name} tensors."
            )
        framework = Explicit(hooks.current().backward_tap(arguments).backward)
        return replace(call, framework=framework, function=_Bound(self, arguments, call))


class _Bound(Differentiable):
    def __init__(self, pair: _Pair, arguments: Arguments, call: Call) -> None:
        self._pair, self._arguments, self._call = pair, arguments, call
        self._floating = [at for at, array in enumerate(call.inputs) if is_inexact(array.dtype)]

    def __call__(self, arrays: Sequence[Array]) -> dict[str, Array]:
        return {name: np.asarray(each) for name, each in self._call.function(arrays).items()}

    def pull(
        self, arrays: Sequence[Array], wrt: Sequence[int], cotangents: dict[str, Array]
    ) -> Sequence[Array | None]:
        values = self._arguments.rebuilt([array.copy() for array in arrays])
        args, kwargs = self._arguments.split(values)
        result = self._pair.backward(*args, *cotangents.values(), **kwargs)
        gradients = [leaf for _, leaf in leaves(result)]
        if len(gradients) != len(self._floating):
            names = ", ".join(self._call.label(index).name for index in self._floating)
            raise UsageError(
                f"The backward of {self._call.name} must return one gradient for each floating "
                f"array ({names}), but returned {len(gradients)}. None stands for zero."
            )
        return [gradients[self._floating.index(index)] for index in wrt]
