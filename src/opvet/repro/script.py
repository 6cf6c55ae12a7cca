"""Turn a saved case into a script for a bug report, which needs only the framework and NumPy."""

from collections.abc import Iterator, Sequence

import numpy as np

from opvet.compare.precision import Array, is_inexact
from opvet.frameworks.layout import (
    broadcast,
    element_strides,
    placed,
    scattered,
    sliced,
    span,
    swapped,
)
from opvet.frameworks.spelling import PACKAGES, Derivative, TapedSpelling, spelling_of
from opvet.gradient.contract import gross_slack
from opvet.gradient.point import as_reals, from_reals
from opvet.repro.case import SECOND, VALUE, Claim, Form, SavedCase
from opvet.repro.literals import as_plain, as_tensor, number_text, on_device, tensor_source

STALE = (77, 101)
"""These are left in free memory. Every dtype holds them, and few right results have them."""

SCRIPT_NAMES = (
    *(*PACKAGES, "np", "types", "zip", "print", "range", "tuple", "list", "str", "set", "object"),
    *("run", "out", "ends", "backward", "cotangents", "second", "sources", "grads"),
    *("got", "expected", "results", "stale", "freed"),
)
"""A script needs these names for itself."""

# Memory with more unused elements than this is allocated and filled, and not written out.
_MOST_GAPS = 1 << 20
# Every row of a tensor that is spread out takes a page of memory, which may be a huge one.
_MOST_FAR_ROWS = 32
# A sweep gives a backward its cotangents in these layouts.
_COTANGENT_LAYOUTS = (scattered, broadcast, sliced, swapped)
# With these causes, the call differs from the plain one in a way that a script does not repeat.
_OTHER_WAYS = (
    "no-grad",
    "training",
    "surrounded",
    "aliased",
    "refilled",
    "mixed-dtypes",
    "vmap",
    "autocast",
)


def varied_cotangent(count: int) -> Array:
    """Return values that are positive, unlike their neighbours, and exact in every dtype."""
    return 1 - np.arange(count) * 3 % 7 / 8


def cotangents_for(forms: Sequence[Form], *, varied: bool) -> list[Array]:
    """Return the cotangents that a sweep uses, which a script can write down."""
    likes = [np.empty(form.shape, form.numpy) for form in forms]
    make = varied_cotangent if varied else np.ones
    return [from_reals(make(as_reals(like).size), like) for like in likes]


def far_strides(array: Array) -> dict[int, list[int]]:
    """For two axes, return strides that fit into 32 bits while the last offset does not."""
    axes = [axis for axis, size in enumerate(array.shape) if 2 < size <= _MOST_FAR_ROWS]
    found = {axis: element_strides(array) for axis in axes[:2]}
    for axis, steps in found.items():
        steps[axis] = -(-(1 << 25) // (array.shape[axis] - 1)) << 6
    return found


def script_for(saved: SavedCase) -> str:
    return printable("\n".join(_Script(saved).lines()) + "\n")


def printable(text: str) -> str:
    """Replace control characters, which could hide code from whoever reads it in a terminal."""
    return "".join(each if each.isprintable() or each == "\n" else "?" for each in text)


class _Script:
    def __init__(self, saved: SavedCase) -> None:
        self._saved, self._header, self._source = saved, saved.record, saved.source
        self._spelling = spelling_of(saved.source.framework)
        inputs = saved.record.inputs
        self._parameters = [at for at, form in enumerate(inputs) if form.is_parameter]
        self._passed = [at for at, form in enumerate(inputs) if not form.is_parameter]
        self._run = f"run({', '.join(self._names(self._passed))})"

    def lines(self) -> Iterator[str]:
        header, source = self._header, self._source
        versions = ", ".join(f"{name} {version}" for name, version in header.versions.items())
        comments = [*header.fault.finding.message.splitlines(), f"Seen with {versions}."]
        code = source.standalone.text.splitlines()
        imports = {"import numpy as np", f"import {source.framework}"} - {"import numpy"}
        imports |= {line for line in code if line.startswith("import ")}
        body = [
            *self._inputs(self._parameters),
            *(line for line in code if line not in imports),
            "",
            *self._inputs(self._passed),
            f"\n\ndef {self._run}:\n{self._body()}\n\n",
            *self._calls(),
        ]
        if any("ml_dtypes." in line for line in body):
            imports.add("import ml_dtypes")
        yield from (f"# {line}" for line in comments)
        yield from (*sorted(imports), *self._spelling.settings(self._saved.arrays), "", *body)

    def _body(self) -> str:
        call = f"operator({self._source.standalone.arguments})"
        if written := ", ".join(self._names(self._header.writable)):
            return f"    out = {call}\n    return ({written}) if out is None else out"
        return f"    return {call}"

    def _names(self, indices: Sequence[int]) -> list[str]:
        return [self._source.names[at] for at in indices]

    def _tensor(self, array: Array) -> str:
        return tensor_source(array, self._spelling, self._source.device)

    def _inputs(self, indices: Sequence[int]) -> Iterator[str]:
        for at, name in zip(indices, self._names(indices), strict=True):
            array, form = self._saved.arrays[at], self._header.inputs[at]
            is_moved = self._header.cause == "address" and not form.is_parameter
            offset = 1 if is_moved else form.offset
            if array.flags.c_contiguous and not offset:
                yield f"{name} = {self._tensor(array)}"
            else:
                yield from self._laid_out(name, array, element_strides(array), offset)
            if at in self._parameters:
                yield f"{name} = {self._spelling.parameter.format(name)}"

    def _laid_out(self, name: str, array: Array, steps: list[int], offset: int) -> Iterator[str]:
        spelling = self._spelling
        if not (spelling.view and array.size):
            yield f"{name} = {self._tensor(array)}"
            return
        memory, start = placed(array, steps, offset)
        view = self._view(name, array, steps, start)
        if memory.size - array.size <= _MOST_GAPS:
            yield from (f"{name} = {self._tensor(memory)}", f"{name} = {view}")
            return
        empty = spelling.empty.format(count=memory.size, dtype=array.dtype.name)
        yield f"{name} = {on_device(empty, self._source.device)}"
        yield from (f"{name} = {view}", f"{name}[...] = {self._tensor(array)}")

    def _view(self, memory: str, like: Array, steps: list[int], start: int = 0) -> str:
        return self._spelling.view.format(
            memory=memory,
            shape=list(like.shape),
            steps=steps,
            start=start,
            byte_steps=[step * like.itemsize for step in steps],
            byte_start=start * like.itemsize,
        )

    def _calls(self) -> Iterator[str]:
        header, run = self._header, self._run
        claim, outputs, kind = header.fault.claim, header.fault.outputs, header.fault.finding.kind
        if header.compiled:
            yield f"run = {self._spelling.compiled.format('run')}"
        if earlier := self._saved.earlier:
            yield f"run({', '.join(self._tensor(earlier[at]) for at in self._passed)})"
        if header.cause in _OTHER_WAYS:
            yield "# This is the plain call. To see the fault, make it as the first lines say."
        if header.stage != VALUE:
            yield from self._derivatives()
        elif kind == "crash":
            yield "for _ in range(1000):  # Damage to memory may take a few runs to show."
            yield f"    out = {run}"
        elif claim is None:
            yield from [f"print({run})"] * (2 if kind == "nondeterministic" else 1)
        elif claim.quantity == "stale":
            form = outputs[claim.which]
            ones = tensor_source(np.full(form.shape, 1).astype(form.numpy), self._spelling)
            yield from ("results = []", f"for stale in {STALE}:")
            yield f"    freed = [{ones} * stale for _ in range(16)]"
            yield from ("    del freed", f"    out = {run}")
            yield f"    results.append({form.name}.tolist())"
            yield "print(results)"
            yield 'assert str(results[0]) == str(results[1]), "the result is stale memory"'
        elif header.cause == "far-stride":
            for at in (at for at in self._passed if is_inexact(self._saved.arrays[at].dtype)):
                name, array = self._source.names[at], self._saved.arrays[at]
                for steps in far_strides(array).values():
                    yield from (*self._laid_out(name, array, steps, 0), *self._shown(claim))
                    yield from self._inputs([at])
        else:
            yield from self._shown(claim)

    def _shown(self, claim: Claim) -> Iterator[str]:
        if claim.quantity == "input":
            result = self._source.names[claim.which]
        else:
            result = claim.output or self._header.fault.outputs[claim.which].name
        yield from (f"out = {self._run}", f"print({result})", *_assertion(result, claim))

    def _derivatives(self) -> Iterator[str]:
        header, source, arrays = self._header, self._source, self._saved.arrays
        fault, wrt = header.fault, header.wrt

        def seeds(forms: Sequence[Form]) -> str:
            return f"[{', '.join(map(self._tensor, cotangents_for(forms, varied=fault.varied)))}]"

        yield f"cotangents = {seeds(fault.outputs)}"
        if header.stage == SECOND:
            yield f"second = {seeds([Form.of('', arrays[at]) for at in wrt])}"
        wanted = Derivative(
            arguments=source.standalone.arguments,
            inputs=self._names(self._passed),
            sources=self._names(wrt),
            ends=", ".join(form.name for form in fault.outputs),
            overwritten=self._names(header.writable),
            is_second=header.stage == SECOND,
        )
        yield from self._spelling.derivative(wanted)
        for at in [fault.claim.which] if fault.claim else wrt:
            yield f'print("{source.names[at]}:", grads[{wrt.index(at)}])'
        if (claim := fault.claim) and self._spelling.package in PACKAGES:
            is_complex = arrays[claim.which].dtype.kind == "c"
            yield from _assertion(f"grads[{wrt.index(claim.which)}]", claim, is_complex)
        elif isinstance(self._spelling, TapedSpelling) and not wanted.is_second:
            yield from self._in_other_layouts(wanted)

    def _in_other_layouts(self, wanted: Derivative) -> Iterator[str]:
        """Where no number of the plain pass is known to be wrong, the strides may be at fault."""
        likes = [np.zeros(form.shape, form.numpy) for form in self._header.fault.outputs]
        if not all(like.size for like in likes) or all(like.size == 1 for like in likes):
            return
        lists = [
            ", ".join(self._random_view(layout(like) if like.ndim else like) for like in likes)
            for layout in _COTANGENT_LAYOUTS
        ]
        inputs = [self._saved.arrays[at] for at in self._header.wrt]
        slack = max(gross_slack(array.dtype) for array in (*likes, *inputs))
        yield "\n\ndef backward(cotangents):"
        yield from (f"    {line}" for line in self._spelling.derivative(wanted))
        yield "    return [np.array(g.tolist()) for g in grads]\n\n"
        yield "# Gradients must not depend on the cotangents' strides. Nothing else is asserted."
        yield from ("for cotangents in (", *(f"    [{it}]," for it in dict.fromkeys(lists)), "):")
        yield "    results = backward(cotangents), backward([c.contiguous() for c in cotangents])"
        yield "    for got, expected in zip(*results):"
        bound = f"{slack:.3g} * np.abs(np.nan_to_num(expected)).max(initial=0)"
        yield f"        np.testing.assert_allclose(got, expected, rtol=0, atol={bound})"

    def _random_view(self, like: Array) -> str:
        """Return the source of a random tensor with the form and strides of `like`.

        Its memory is large enough for a kernel that ignores the strides.
        """
        steps = element_strides(like)
        count, dtype = max(span(like.shape, steps), like.size), as_plain(like).dtype.name
        values = f"np.random.default_rng(0).normal(size={count}).astype({dtype!r})"
        return self._view(as_tensor(values, like, self._spelling, self._source.device), like, steps)


def _assertion(tensor: str, claim: Claim, in_parts: bool = False) -> Iterator[str]:
    expected = number_text(claim.expected)
    if claim.quantity == "dtype":
        yield f'assert str({tensor}.dtype).split(".")[-1] == {claim.expected!r}, {tensor}.dtype'
        return
    if claim.quantity == "shape":
        yield f"assert tuple({tensor}.shape) == {expected}, {tensor}.shape"
        return
    if claim.output:
        element = f"{tensor}[{tuple(claim.places)}].item()"
    elif in_parts:  # A gradient counts each complex number as two.
        place, part = divmod(claim.places[0], 2)
        element = f"{tensor}.reshape([-1])[{place}].item().{('real', 'imag')[part]}"
    else:
        element = f"{tensor}.reshape([-1])[{claim.places[0]}].item()"
    yield f"got, expected = {element}, {expected}"
    close = f"np.isclose(got, expected, rtol=0, atol={claim.slack:.3g}, equal_nan=True)"
    exact = claim.expected.lstrip("-").isdigit() or claim.expected in ("True", "False")
    test = "got == expected" if exact and not claim.slack else close
    yield f'assert {test}, f"got {{got}}, expected {{expected}}"'
