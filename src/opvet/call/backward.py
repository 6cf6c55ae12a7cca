"""Run a call's backward pass, from arrays to arrays."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from opvet.call.call import Call
from opvet.call.repeat import difference, randomness
from opvet.compare.device import beside
from opvet.compare.patterns import array_text
from opvet.compare.precision import Array, is_inexact
from opvet.findings import Finding, Inconclusive, Mismatch, UsageError
from opvet.frameworks.layout import Layout, blank_like, contiguous
from opvet.frameworks.protocol import Tensor

Gradients = dict[int, Array | None]
"""The key is the index of an input. None means that the backward gave no gradient at all."""


class Backward:
    """Runs backward passes, and a new forward pass whenever one has used up the graph."""

    def __init__(self, call: Call, tracked: Sequence[int]) -> None:
        self.call, self.tracked = call, tracked
        self._is_spent = False
        self.keeps = False
        """Whether backward passes keep the graph. A kernel may not survive that."""
        self.is_steady = False
        """Whether a second pass through the graph, with a strided cotangent, gave the same bits."""
        self.outputs = {name: self._own(array) for name, array in self._forward().items()}
        """The floating outputs of the first forward pass."""
        self.differentiable = [name for name in self.outputs if name in self.linear.tracked]

    def at(self, inputs: Sequence[Array]) -> "Backward":
        """Return the backward at other values, which are cast to the dtypes of these inputs."""
        pairs = zip(inputs, self.call.inputs, strict=True)
        arrays = [array.astype(own.dtype, copy=False) for array, own in pairs]
        return Backward(replace(self.call, inputs=arrays), self.tracked)

    def gradients(
        self,
        cotangents: Mapping[str, Array],
        layout: Layout = contiguous,
        wanted: Collection[int] | None = None,
        inspect: Callable[[str, Tensor], None] | None = None,
    ) -> Gradients:
        """Run one backward pass. An output that has no cotangent is unused.

        `inspect` is shown each cotangent as the pass has left it.
        """
        if self._is_spent:
            self.require_same_outputs(self._forward())
        framework, linear = self.call.framework, self.linear
        keeping = linear.pull_keeping if self.keeps else None
        self._is_spent = not linear.reusable
        if not framework.mutable:  # Such a backward is one function, which takes them all.
            unused = [name for name in self.outputs if name not in cotangents]
            cotangents = {**cotangents, **{it: np.zeros_like(self.outputs[it]) for it in unused}}
        with self.call.setting():
            seeds = {
                name: self._cotangent(name, cotangents[name], layout)
                for name in self.differentiable
                if name in cotangents
            }
            try:
                found = (keeping or linear.pull)(seeds) if seeds else []
            except Exception as error:
                if layout is not contiguous:
                    error.add_note(
                        "opvet passed a cotangent that is not contiguous, as callers may."
                    )
                raise
            self._is_spent &= keeping is None
            if inspect:
                for name in seeds:
                    inspect(name, seeds[name])
            del seeds  # Their memory is free before the gradients are copied.
            tensors = dict(zip(self.tracked, found, strict=False))
            return {
                index: None
                if (tensor := tensors.get(index)) is None
                else self._checked(index, framework.to_numpy(tensor))
                for index in (self.tracked if wanted is None else wanted)
            }

    def outputs_at(self, changed: Mapping[int, Array]) -> dict[str, Array]:
        """Run only the forward pass, with other values for some of the tracked inputs."""
        if self.linear.rerun is None:
            return self.call.run(changed)
        with self.call.setting():
            outputs = self.linear.rerun(changed)
        return {name: self.call.framework.to_numpy(it) for name, it in outputs.items()}

    def ones(self) -> dict[str, Array]:
        """Return a cotangent of ones for each output, as a view that takes no memory."""
        return {
            name: np.broadcast_to(np.ones(1, it.dtype, like=beside(it)).reshape(()), it.shape)
            for name, it in self.outputs.items()
        }

    def start_afresh(self) -> None:
        """Give every further backward pass a forward pass of its own."""
        self.keeps, self._is_spent = False, True

    def require_outputs(self) -> None:
        if not self.outputs:
            call = self.call
            raise UsageError(
                f"{call.name} returned no floating-point {call.framework.name} tensor, so it has "
                "no gradient to check. Use check_output for its values."
            )

    def require_same_outputs(self, again: Mapping[str, Array]) -> None:
        """Raise if a second forward pass shows that the operator is random."""
        for name, first in self.outputs.items():
            second = again[name]
            same = second.shape == first.shape and (second == first).all()
            if not same and difference(name, first, second):
                self.require_repeatable()

    def require_repeatable(self) -> None:
        if finding := randomness(self.call):
            raise Inconclusive(finding)

    def _forward(self) -> dict[str, Array]:
        call = self.call
        with call.setting():
            self.linear, self.arguments = call.linearize(call.tensors({}), self.tracked)
            arrays = {name: call.framework.to_numpy(it) for name, it in self.linear.outputs.items()}
        self._is_spent = False
        return {name: array for name, array in arrays.items() if is_inexact(array.dtype)}

    def _cotangent(self, name: str, values: Array, layout: Layout) -> Tensor:
        framework, dtype = self.call.framework, self.outputs[name].dtype
        if layout is not contiguous and framework.has_strides:
            values = layout(values.astype(dtype, copy=False))
        else:
            values, given = blank_like(values, dtype), values
            values[...] = given
        return framework.from_numpy(values, self.linear.outputs[name])

    def _checked(self, index: int, gradient: Array) -> Array:
        like, label = self.call.inputs[index], self.call.label
        if gradient.shape != like.shape or (gradient.dtype.kind == "c") != (like.dtype.kind == "c"):
            message = (
                f"Gradient of {self.call.name} for {label(index).title} "
                f"({array_text(like)}) has the wrong shape or type: {array_text(gradient)}"
            )
            raise Mismatch(Finding("gradient", message, tensor=label(index).name))
        return self._own(gradient)

    def _own(self, array: Array) -> Array:
        """Copy a result, because a kernel may write its next one into the same memory."""
        return array if self.call.is_reference else array.copy(order="C")


def or_zeros(gradient: Array | None, like: Array) -> Array:
    return np.zeros_like(like, order="C") if gradient is None else gradient


def wrong_gradient_text(call: Call, title: str) -> str:
    return f"Gradient of {call.name} is wrong for {title}"
