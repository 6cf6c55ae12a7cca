"""A saved case as a script for a bug report. It needs the framework and NumPy, and not opvet."""

from collections.abc import Iterator, Sequence

import numpy as np

from opvet.compare.precision import Array
from opvet.frameworks.layout import element_strides, underlying
from opvet.gradient.point import as_reals, from_reals
from opvet.repro.case import SECOND, VALUE, CallSource, Claim, Form, SavedCase
from opvet.repro.source import number_text, tensor_source

STALE = (77, 101)
"""Values to leave in free memory. Every dtype holds them, and few right results have them."""

_COMPILERS = {
    "torch": "torch.compile(run)",
    "paddle": "paddle.jit.to_static(run, full_graph=True)",
    "jax": "jax.jit(run)",
}


def varied_cotangent(count: int) -> Array:
    """Values that are positive, unlike their neighbours, and exact in every dtype."""
    return 1 - np.arange(count) * 3 % 7 / 8


def cotangents_for(forms: Sequence[Form], *, varied: bool) -> list[Array]:
    """Sweeps use these, so that a script can write them down."""
    likes = [np.empty(form.shape, form.numpy) for form in forms]
    make = varied_cotangent if varied else np.ones
    return [from_reals(make(as_reals(like).size), like) for like in likes]


def script_for(saved: SavedCase) -> str:
    header, source = saved.record, saved.source
    package = source.framework
    versions = ", ".join(f"{name} {version}" for name, version in header.versions.items())
    comments = [*header.fault.finding.message.splitlines(), f"Seen with {versions}."]
    code = source.standalone.text.splitlines()
    imports = {"import numpy as np", f"import {package}"} - {"import numpy"}
    imports |= {line for line in code if line.startswith("import ")}
    body = [*_inputs(saved, source), "", *_call(saved, source)]
    if any("ml_dtypes." in line for line in body):
        imports.add("import ml_dtypes")
    wide = package == "jax" and any(array.dtype.name[-2:] in ("64", "28") for array in saved.arrays)
    lines = [
        *(f"# {line}" for line in comments),
        *sorted(imports),
        *(['jax.config.update("jax_enable_x64", True)'] if wide else []),
        "",
        *(line for line in code if line not in imports),
        "",
        *body,
    ]
    return printable("\n".join(lines) + "\n")


def printable(text: str) -> str:
    """A control character could hide code from whoever reads it in a terminal."""
    return "".join(each if each.isprintable() or each == "\n" else "?" for each in text)


def _tensor_text(array: Array, source: CallSource) -> str:
    text = tensor_source(array, source.framework)
    return text if source.device == "cpu" else f"{text}.to({source.device!r})"


def _inputs(saved: SavedCase, source: CallSource) -> Iterator[str]:
    package = source.framework
    for name, array in zip(source.names, saved.arrays, strict=True):
        steps = element_strides(array)
        if array.flags.c_contiguous or min(steps) < 0 or package == "jax":
            yield f"{name} = {_tensor_text(array, source)}"
            continue
        memory = underlying(array.view(f"V{array.itemsize}")).view(array.dtype)
        yield f"{name} = {_tensor_text(memory, source)}"
        view = f"{package}.as_strided({name}, {list(array.shape)}, {steps})"
        if package == "numpy":
            view = f"np.lib.stride_tricks.as_strided({name}, {array.shape}, {array.strides})"
        yield f"{name} = {view}"


def _call(saved: SavedCase, source: CallSource) -> Iterator[str]:
    header, names, package = saved.record, ", ".join(source.names), source.framework
    claim, outputs = header.fault.claim, header.fault.outputs
    yield f"\ndef run({names}):\n    return operator({source.standalone.arguments})\n\n"
    if header.compiled:
        yield f"run = {_COMPILERS[package]}"
    if header.stage != VALUE:
        yield from _derivatives(saved, source)
        shown = [claim.which] if claim else header.wrt
        yield from (f'print("{source.names[at]}:", grads[{header.wrt.index(at)}])' for at in shown)
        if claim and package != "numpy":
            is_complex = saved.arrays[claim.which].dtype.kind == "c"
            yield from _assertion(f"grads[{header.wrt.index(claim.which)}]", claim, is_complex)
    elif header.fault.finding.kind == "crash":
        yield "for _ in range(1000):  # Damage to memory may take a few runs to show."
        yield f"    out = run({names})"
    elif claim is None:
        yield f"print(run({names}))"
        if header.fault.finding.kind == "nondeterministic":
            yield f"print(run({names}))"
    elif claim.quantity == "stale":
        form = outputs[claim.which]
        stale = tensor_source(np.full(form.shape, 1).astype(form.numpy), package)
        yield from ("results = []", f"for stale in {STALE}:")
        yield f"    freed = [{stale} * stale for _ in range(16)]"
        yield "    del freed"
        yield f"    out = run({names})"
        yield f"    results.append({form.name}.tolist())"
        yield "print(results)"
        yield 'assert str(results[0]) == str(results[1]), "the result is stale memory"'
    else:
        at = claim.which
        result = source.names[at] if claim.quantity == "input" else outputs[at].name
        yield from (f"out = run({names})", f"print({result})")
        yield from _assertion(result, claim)


def _derivatives(saved: SavedCase, source: CallSource) -> Iterator[str]:
    """The lines that leave a list of gradients in `grads`."""
    header, names, package = saved.record, ", ".join(source.names), source.framework
    sources = [source.names[at] for at in header.wrt]
    listed, ends = ", ".join(sources), ", ".join(form.name for form in header.fault.outputs)

    def seeds(forms: Sequence[Form]) -> str:
        arrays = cotangents_for(forms, varied=header.fault.varied)
        if package == "jax":  # Its cotangents are the conjugates of the others'.
            arrays = [array.conj() if array.dtype.kind == "c" else array for array in arrays]
        return f"[{', '.join(_tensor_text(array, source) for array in arrays)}]"

    yield f"cotangents = {seeds(header.fault.outputs)}"
    again = header.stage == SECOND
    if again:
        yield f"second = {seeds([Form.of('', saved.arrays[at]) for at in header.wrt])}"
    if package == "numpy":
        yield f"grads = operator.backward({source.standalone.arguments}, *cotangents)"
        yield "grads = grads if isinstance(grads, (list, tuple)) else [grads]"
    elif package == "jax":
        yield f"\n\ndef ends({listed}):\n    out = run({names})\n    return [{ends}]"
        yield f"\n\ndef backward({listed}):"
        yield f"    return [g.conj() for g in jax.vjp(ends, {listed})[1](cotangents)]\n\n"
        twice = f"[g.conj() for g in jax.vjp(backward, {listed})[1](second)]"
        yield f"grads = {twice if again else f'backward({listed})'}"
    else:
        track = "{}.requires_grad_()" if package == "torch" else "{}.stop_gradient = False"
        grad = "torch.autograd.grad" if package == "torch" else "paddle.grad"
        yield from map(track.format, sources)
        passed = [f"{x}.clone()" if i in header.writable else x for i, x in enumerate(source.names)]
        yield f"out = run({', '.join(passed)})"
        yield f"sources = [{listed}]"
        options = ", create_graph=True" if again else ""
        yield f"grads = {grad}([{ends}], sources, cotangents, allow_unused=True{options})"
        if again:
            yield "grads, second = zip(*[(g, s) for g, s in zip(grads, second) if g is not None])"
            yield f"grads = {grad}(list(grads), sources, list(second), allow_unused=True)"
        zeros = f"{package}.zeros_like(x)"
        yield f"grads = [{zeros} if g is None else g for g, x in zip(grads, sources)]"


def _assertion(tensor: str, claim: Claim, in_parts: bool = False) -> Iterator[str]:
    expected = number_text(claim.expected)
    if claim.quantity == "shape":
        yield f"assert tuple({tensor}.shape) == {expected}, {tensor}.shape"
        return
    place, part = claim.places[0], ""
    if in_parts:  # A gradient counts each complex number as two.
        place, part = place // 2, (".real", ".imag")[place % 2]
    yield f"got, expected = {tensor}.reshape([-1])[{place}].item(){part}, {expected}"
    close = f"np.isclose(got, expected, rtol=0, atol={claim.slack:.3g}, equal_nan=True)"
    exact = claim.expected.lstrip("-").isdigit() or claim.expected in ("True", "False")
    test = "got == expected" if exact and not claim.slack else close
    yield f'assert {test}, f"got {{got}}, expected {{expected}}"'
