"""Bind an operator to its inputs, and run it on fresh copies so that nothing is disturbed."""

import os
import random
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opvet.call.heap import reusing_memory
from opvet.compare.precision import Array, DType
from opvet.findings import Verdict
from opvet.frameworks.layout import laid_out_like
from opvet.frameworks.protocol import Framework, Function, Linearization, Pull, Tensor

# A longer list of names would hide the rest of a message.
_MOST_NAMED = 4

# Random state, warning filters and frameworks' settings belong to the process, so checks take
# turns. A fork gets a new lock, since the thread that holds the old one may not exist there.
_turn = threading.RLock()


def _renew_turn() -> None:
    global _turn
    _turn = threading.RLock()


os.register_at_fork(after_in_child=_renew_turn)


@dataclass(frozen=True)
class Label:
    """How messages refer to one input."""

    title: str
    """A headline uses the title, such as "argument 0"."""
    name: str
    """An element is named by this and its index, as in "x[3]"."""


@dataclass(frozen=True)
class Call:
    """An operator and the point at which to check it."""

    name: str
    framework: Framework
    function: Function
    inputs: Sequence[Array]
    """These are never written to, because they may be the user's own memory."""
    templates: Sequence[Tensor]
    """For each input, this has a tensor on the right device."""
    label: Callable[[int], Label]
    tracked: Sequence[int] = ()
    """The inputs whose gradients a backward pass is asked for, if more than those checked."""
    offsets: Mapping[int, int] = field(default_factory=dict)
    """For some inputs, how many elements of their storage lie before them."""
    parameters: Collection[int] = ()
    """The inputs that the function holds itself, as a module does its parameters."""
    kept: Collection[str] | None = None
    """The outputs that count, if not all do."""
    is_reference: bool = False
    """A reference gets plain tensors, whatever their templates are, and returns fresh ones."""
    holding: Callable[[Sequence[Tensor]], AbstractContextManager[object]] = nullcontext
    """A context in which the function holds these inputs. A checkpoint's backward needs it."""
    setting: Callable[[], AbstractContextManager[object]] = nullcontext
    """Everything that is done with the call's tensors runs in this context."""

    @property
    def on_accelerator(self) -> bool:
        return any(map(self.framework.is_on_accelerator, self.templates))

    def names_text(self, indices: Sequence[int]) -> str:
        """List some inputs for a message, which names only the first few."""
        names = [self.label(index).name for index in indices]
        return ", ".join(names[:_MOST_NAMED]) + (" and others" if names[_MOST_NAMED:] else "")

    def held_as(self, dtype: DType) -> DType:
        """Return the dtype in which the framework holds such values, which may have fewer bits."""
        like = self.templates[0] if self.templates else self.framework.blank()
        return self.framework.to_numpy(self.framework.from_numpy(np.zeros(1, dtype), like)).dtype

    def tensors(
        self, changed: Mapping[int, Array], inputs: Sequence[Array] | None = None
    ) -> list[Tensor]:
        """Make fresh tensors for one run. They may take over the memory of the `changed` arrays."""
        tensors, arrays = [], self.inputs if inputs is None else inputs
        for index, (array, like) in enumerate(zip(arrays, self.templates, strict=True)):
            values = changed.get(index)
            if values is None or not array.flags.c_contiguous:
                values = laid_out_like(array if values is None else values, array)
            if self.is_reference:
                tensors.append(self.framework.from_numpy(values, like))
            else:
                tensors.append(self.framework.stand_in(values, like, self.offsets.get(index, 0)))
        return tensors

    def run(self, changed: Mapping[int, Array]) -> dict[str, Array]:
        """Run the operator. It may write to the memory of these outputs again on its next run."""
        with self.setting():
            outputs = self.function(self.tensors(changed))
            return {name: self.framework.to_numpy(output) for name, output in outputs.items()}

    def linearize(
        self, tensors: Sequence[Tensor], wrt: Sequence[int]
    ) -> tuple[Linearization, Sequence[Tensor]]:
        """Run a forward pass that tracks some inputs.

        Also return the tensors that the operator got.
        """
        if not self.framework.mutable:
            return self.framework.vjp(self.function, tensors, wrt), tensors
        received: list[Tensor] = []

        def function(arguments: Sequence[Tensor]) -> dict[str, Tensor]:
            received[:] = arguments
            return self.function(arguments)

        def while_holding(pull: Pull) -> Pull:
            def held(cotangents: dict[str, Tensor]) -> Sequence[Tensor | None]:
                with self.holding(received):
                    return pull(cotangents)

            return held

        linear = self.framework.vjp(function, tensors, wrt)
        keeping = linear.pull_keeping and while_holding(linear.pull_keeping)
        return replace(linear, pull=while_holding(linear.pull), pull_keeping=keeping), received

    def keeping(self, names: Collection[str]) -> "Call":
        """Return the same call, with only some of its outputs."""

        def function(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
            return {name: it for name, it in self.function(tensors).items() if name in names}

        return replace(self, function=function, kept=names)

    def tracking(self, indices: Sequence[int]) -> "Call":
        """Return the same call, whose backward passes are asked for these gradients too."""
        return replace(self, tracked=sorted({*self.tracked, *indices}))

    def in_each_configuration(self, check: Callable[[], None]) -> None:
        """Run `check` once for each way in which an autotuner could set up the call's kernels."""
        __tracebackhide__ = True
        with closing(self.framework.configurations()) as titles:
            for title in titles:
                with remarking(f"with {title}") if title else nullcontext():
                    check()

    @contextmanager
    def isolated(self, *, gradients: bool = True) -> Iterator[None]:
        """Keep other threads' checks out, and leave random state and settings as they were.

        Without `gradients`, the operator runs in the grad mode that the caller has set.
        """
        with _turn, ExitStack() as restore:
            restore.callback(random.setstate, random.getstate())
            state: Any = np.random.get_state()
            # NumPy reads a key given as a list several times faster than one given as an array.
            if isinstance(state, tuple):
                state = (state[0], state[1].tolist(), *state[2:])
            restore.callback(np.random.set_state, state)
            restore.enter_context(self.framework.isolated(self.templates))
            elements = max((array.size for array in self.inputs), default=0)
            restore.enter_context(reusing_memory(elements * np.dtype(np.float64).itemsize))
            if gradients:
                restore.enter_context(self.framework.recording())
            with np.errstate(all="ignore"):
                yield


@contextmanager
def remarking(line: str) -> Iterator[None]:
    """Add a line to the findings of any verdict that is raised."""
    __tracebackhide__ = True
    try:
        yield
    except Verdict as verdict:
        findings = [replace(it, message=f"{it.message}\n  {line}") for it in verdict.findings]
        raise type(verdict)(*findings) from None
