"""Test what callers expect of any backward pass, whatever its formula.

It leaves their tensors alone, and gives the same gradients however it is asked for them.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from opvet.call.backward import Backward, Gradients, or_zeros, wrong_gradient_text
from opvet.call.repeat import difference
from opvet.call.writes import COTANGENT, SAVED, Writable, change_text, modified
from opvet.compare.device import beside, largest_known
from opvet.compare.precision import Array, DType, precision, typical, widen
from opvet.compare.scan import Bound, Wrong, identical, scan
from opvet.compare.values import Pair, describe
from opvet.findings import Finding, Mismatch, Verdict
from opvet.frameworks.layout import Layout, broadcast, contiguous
from opvet.frameworks.protocol import Tensor

__tracebackhide__ = True

STRIDES_IGNORED = "only when the cotangent is not contiguous (are its strides ignored?)"
_BROADCAST = "only when the cotangent is broadcast (are its strides ignored?)"

# Two ways through a backward may use different kernels. They agree within half of float32's digits,
# or a few roundings of a half type, of the largest element. A broken way is off by far more.
_LEAST_SLACK, _SLACK_IN_EPS = 2.0**-12, 4
# Scaling a cotangent by this is inexact in every dtype, and so redraws the backward's roundings.
INEXACT_FACTOR = 0.7
# Up to this many arguments or outputs are each tried alone, and each left out.
_FEW = 4

Item = TypeVar("Item")


def gross_slack(dtype: DType) -> float:
    """Return the share of a large element by which two sound runs in this dtype may differ."""
    return max(_LEAST_SLACK, _SLACK_IN_EPS * precision(dtype).eps)


def gross_misses(actual: Array, expected: Array, size: float, noise: float = 0) -> Wrong | None:
    """Find where two runs in one dtype plainly differ. `size` is that of a large element."""
    slack = gross_slack(actual.dtype)
    bound = Bound(slack, slack * size + _SLACK_IN_EPS * noise)
    if identical(actual, expected) or not scan(actual, expected, bound, stop=True):
        return None
    return scan(np.where(np.isfinite(expected), actual, expected), expected, bound)


def are_identical(one: Gradients, other: Gradients) -> bool:
    """Test quickly whether two backward passes gave the very same bits."""
    pairs = ((gradient, other[index]) for index, gradient in one.items())
    return all(a is b if a is None or b is None else identical(a, b) for a, b in pairs)


@dataclass(eq=False)
class Contract:
    """Tests a backward against the contract, with random `cotangents`."""

    backward: Backward
    cotangents: dict[str, Array]
    wrt: Sequence[int]

    def __post_init__(self) -> None:
        self._call = self.backward.call
        self._sound_layout: Layout = contiguous

    @cached_property
    def usual(self) -> Gradients:
        """Return the gradients of the first pass."""
        return self.backward.gradients(self.cotangents)

    def require_harmless(self, writable: Writable, layout: Layout = contiguous) -> None:
        """Make the first two passes. `backward.keeps` then says whether its graph can be kept.

        The second has its cotangents in `layout`, which saves `require_any_layout` a pass.
        """
        backward, to_numpy = self.backward, self._call.framework.to_numpy
        written = self._require_usual_forward(writable)
        if not self._call.framework.mutable:
            return

        def require_intact(name: str, tensor: Tensor) -> None:
            if change := change_text(f"grad_{name}", self.cotangents[name], to_numpy(tensor)):
                is_allowed = COTANGENT in writable.words
                self._forbid(f"its cotangent: {change}", name, COTANGENT, is_allowed)

        backward.keeps = True
        try:
            self.usual = backward.gradients(self.cotangents, inspect=require_intact)
        except Verdict:
            raise
        except Exception:  # A compiled backward may refuse to keep its graph.
            backward.keeps = False
            self.usual = backward.gradients(self.cotangents, inspect=require_intact)
        is_destroyed = SAVED in writable.words
        for index, tensor in enumerate(backward.arguments):
            before, after = written.get(index, self._call.inputs[index]), to_numpy(tensor)
            if change_text("", before, after):
                label, is_destroyed = self._call.label(index), True
                change = change_text(label.name, before, after)
                is_allowed = index in writable.inputs
                self._forbid(f"{label.title}: {change}", label.name, label.name, is_allowed)
        for name, before in backward.outputs.items() if not is_destroyed else ():
            if change := change_text(name, before, to_numpy(backward.linear.outputs[name])):
                self._forbid(f"the forward's result: {change}", name, SAVED, False)
        if is_destroyed:
            backward.start_afresh()
        elif backward.keeps:
            self._require_second_pass(layout)

    def require_any_layout(self, layout: Layout) -> None:
        """Raise if the layout of the cotangents changes the gradients.

        A broadcast one holds ones.
        """
        sizes = [cotangent.size for cotangent in self.cotangents.values()]
        has_strides = self._call.framework.has_strides and max(sizes, default=0) > 1
        if not has_strides or layout is self._sound_layout:
            return
        cotangents, usual, pattern = self.cotangents, self.usual, STRIDES_IGNORED
        if layout is broadcast:
            cotangents = {name: np.ones_like(it) for name, it in self.cotangents.items()}
            usual, pattern = self.backward.gradients(cotangents), _BROADCAST
        found = self.backward.gradients(cotangents, layout)
        self._require_same(found, usual, cotangents, "with a contiguous cotangent", pattern)

    def require_own_state(self) -> None:
        """Run another forward before the backward, as shared layers and pipelines do."""
        usual, inputs = self.usual, list(self._call.inputs)
        for index in set(self.wrt) - set(self._call.parameters):
            inputs[index] = np.asarray(np.roll(inputs[index], 1) * INEXACT_FACTOR)
        earlier = Backward(self._call, self.backward.tracked)
        earlier.require_same_outputs(self.backward.outputs)
        try:
            earlier.at(inputs)
            found = earlier.gradients(self.cotangents)
        except Exception:  # The other values are outside the domain, or it honestly refuses.
            return
        pattern = (
            "only when another forward pass runs before the backward, which then reads that one's "
            "state (is it kept in a global or an attribute, in place of ctx?)"
        )
        self._require_same(found, usual, self.cotangents, "right after its forward", pattern)

    @property
    def has_partial_passes(self) -> bool:
        """Tell whether there is any argument to freeze, or any output to leave unused."""
        # An immutable framework's backward is one function, which is always asked for everything.
        several = max(len(self.cotangents), len(self.backward.tracked)) > 1
        return self._call.framework.mutable and several

    def require_partial_passes(self) -> None:
        """Freeze arguments and leave outputs unused, as fine-tuning and most losses do."""
        backward = self.backward
        if not self.has_partial_passes:
            return
        for used in _subsets(list(self.cotangents)):
            some = {name: self.cotangents[name] for name in used}
            padded = {
                name: it if name in used else np.zeros_like(it)
                for name, it in self.cotangents.items()
            }
            usual = backward.gradients(padded)
            unused = ", ".join(name for name in self.cotangents if name not in used)
            pattern = f"only when {unused} is unused, so that its cotangent is None"
            try:
                found = backward.gradients(some)
            except Exception as error:
                error.add_note(f"opvet left {unused} unused, as callers may.")
                raise
            self._require_same(found, usual, padded, "with a cotangent of zeros", pattern)
        # A reentrant checkpoint is documented to lose its gradients if its inputs are frozen.
        for tracked in () if backward.linear.reentrant else _subsets(backward.tracked):
            if set(tracked) & set(self.wrt):
                self._require_frozen_pass(tracked)

    def _require_frozen_pass(self, tracked: Sequence[int]) -> None:
        call, frozen = self._call, [at for at in self.backward.tracked if at not in tracked]
        try:
            found = Backward(call, tracked).gradients(self.cotangents)
        except Exception as error:
            if call.framework.refuses_frozen(error):
                return
            error.add_note(f"opvet froze {call.names_text(frozen)}, as callers may.")
            raise
        pattern = f"only when no gradient is needed for {call.names_text(frozen)}"
        self._require_same(found, self.usual, self.cotangents, "with nothing frozen", pattern)

    def _require_usual_forward(self, writable: Writable) -> dict[int, Array]:
        """Raise if a forward pass gives other results, or writes more, when gradients are tracked.

        Returns the inputs that it has overwritten, as it has left them.
        """
        backward, call, to_numpy = self.backward, self._call, self._call.framework.to_numpy
        if backward.linear.rerun:  # The adapter has compared both passes already.
            return {}
        arguments = enumerate(backward.arguments if call.framework.mutable else ())
        changes = {at: change for at, it in arguments if (change := modified(call, at, it))}
        written = {at: to_numpy(backward.arguments[at]).copy() for at in changes}
        tensors, plain = call.tensors({}), {}
        # Some operators, such as a gradient penalty, only work while gradients are tracked.
        with suppress(Exception):
            plain = {name: to_numpy(it) for name, it in call.function(tensors).items()}
        for index, change in changes.items():
            if plain and index not in writable.inputs and not modified(call, index, tensors[index]):
                label = call.label(index)
                message = (
                    f"{call.name} modified {label.title} when it was to have a gradient: {change}\n"
                    f"  If it is meant to, pass inplace={label.name!r}."
                )
                raise Mismatch(Finding("input-modified", message, tensor=label.name))
        for name, output in backward.outputs.items():
            other = plain.get(name, output)
            if identical(output, other):
                continue
            if difference(name, output, other):
                backward.require_repeatable()
            size = typical(other, 1)
            if other.shape == output.shape and (wrong := gross_misses(output, other, size)):
                pair, verbs = Pair(name, output, other), "got {}, but {} with no gradient tracked"
                text = describe(f"Output of {call.name} changes in training", pair, wrong, verbs)
                raise Mismatch(pair.finding("value", text, wrong))
        return written

    def _require_second_pass(self, layout: Layout) -> None:
        try:
            second = self.backward.gradients(self.cotangents, layout)
        except Verdict:
            raise
        except Exception:  # Refusing is honest.
            self.backward.start_afresh()
            return
        if are_identical(second, self.usual):
            self.backward.is_steady = layout is not contiguous
            self._sound_layout = layout
            return
        if not self._differences(second, self.usual, self.cotangents):
            self._sound_layout = layout
            return
        second = self.backward.gradients(self.cotangents)  # The layout may have been at fault.
        pattern = (
            "only in a second backward pass through one graph (does the first overwrite what was "
            f"saved?)\n  Make it raise there. If it never runs twice, pass inplace={SAVED!r}."
        )
        self._require_same(second, self.usual, self.cotangents, "the first time", pattern)

    def _forbid(self, what: str, tensor: str, key: str, is_allowed: bool) -> None:
        if not is_allowed:
            message = (
                f"The backward of {self._call.name} modified {what}\n  Other operators' backward "
                f"passes may still need it. If it is meant to, pass inplace={key!r}."
            )
            raise Mismatch(Finding("input-modified", message, tensor=tensor))

    def _require_same(
        self,
        found: Gradients,
        usual: Gradients,
        cotangents: Mapping[str, Array],
        usually: str,
        pattern: str,
    ) -> None:
        findings = []
        for index, pair, wrong in self._differences(found, usual, cotangents):
            headline = wrong_gradient_text(self._call, self._call.label(index).title)
            text = describe(headline, pair, wrong, f"backward gives {{}}, but {{}} {usually}")
            findings.append(pair.finding("gradient", f"{text}\n  {pattern}", wrong))
        if findings:
            raise Mismatch(*findings)

    def _differences(
        self, found: Gradients, usual: Gradients, cotangents: Mapping[str, Array]
    ) -> list[tuple[int, Pair, Wrong]]:
        inputs, suspects = self._call.inputs, {}
        for index in set(found) & set(self.wrt):
            actual, expected = (or_zeros(it[index], inputs[index]) for it in (found, usual))
            if identical(actual, expected):
                continue
            size = typical(or_zeros(self.usual[index], inputs[index]), 1)
            if gross_misses(actual, expected, size):
                suspects[index] = actual, expected, size
        if not suspects:
            return []
        # A gradient that is all rounding, or a sum of atomics, differs from any other run too.
        scaled = {
            name: np.asarray(it * INEXACT_FACTOR, like=beside(it))
            for name, it in cotangents.items()
        }
        again = Backward(self._call, self.backward.tracked).gradients(scaled)
        differences = []
        for index, (actual, expected, size) in sorted(suspects.items()):
            redrawn = widen(or_zeros(again[index], inputs[index])) / INEXACT_FACTOR
            noise = largest_known(np.abs(redrawn - widen(expected)))
            if wrong := gross_misses(actual, expected, size, noise):
                pair = Pair(self._call.label(index).name, actual, expected)
                differences.append((index, pair, wrong))
        return differences


def _subsets(items: Sequence[Item]) -> Iterator[list[Item]]:
    """Yield proper subsets, such that for any two items, some subset has only the first."""
    places = range(len(items))
    if len(items) <= _FEW:
        halves = [{place} for place in places]
    else:
        bits = range((len(items) - 1).bit_length())
        halves = [{0}, *({place for place in places if place >> bit & 1} for bit in bits)]
    chosen = [sorted(part) for half in halves for part in (half, set(places) - half)]
    for part in dict.fromkeys(map(tuple, chosen)):
        if 0 < len(part) < len(items):
            yield [items[place] for place in part]
