"""Confirm the findings of `opvet catalog` without opvet's checks, and print them as tables.

Usage: python benchmarks/confirm.py REPORT.json...

Each case's stand-alone script gives the framework's answer, and mpmath gives the right one.
"""

import contextlib
import io
import json
import linecache
import subprocess
import sys
import warnings
from importlib import import_module
from pathlib import Path

import mpmath as mp
import numpy as np
from exact import exact_inputs, exact_reference

from opvet.catalog.entry import BUILT_IN, read_entries
from opvet.compare.precision import is_inexact, precision
from opvet.findings import Mismatch
from opvet.process.supervisor import Supervisor
from opvet.repro.case import Form, load
from opvet.repro.script import cotangents_for, script_for

ENTRIES = {
    name: entry for path in BUILT_IN.glob("*.toml") for name, entry in read_entries(path).items()
}
TITLES = {"torch": "PyTorch", "paddle": "Paddle", "jax": "JAX"}
STEP = mp.mpf(10) ** -30


class Unconfirmed(Exception):
    pass


def require(condition, reason):
    if not condition:
        raise Unconfirmed(reason)


def run_script(saved):
    """Its variables, once its assertion has failed."""
    script, scope = script_for(saved), {}
    linecache.cache["<script>"] = len(script), None, script.splitlines(True), "<script>"
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            exec(compile(script, "<script>", "exec"), scope)
        except AssertionError:
            return scope
    raise Unconfirmed("its script passes")


def number(value):
    return str(value) if isinstance(value, int) else f"{float(value) + 0.0:.6g}"


def outside(got, low, high, dtype):
    """By more than 0.05%, or 4 roundings, of a value that the dtype can hold."""
    if not (mp.isfinite(low) and mp.isfinite(got)):
        held = not mp.isfinite(low) or abs(low) < precision(dtype).largest
        return held and number(got) != number(low)
    slack = max(5e-4, 4 * precision(dtype).eps) * max(abs(low), abs(high))
    return not low - slack <= got <= high + slack


def weighted(values, cotangents):
    return sum(np.asarray(values, object).ravel() * cotangents[0].astype(float).ravel())


def slopes(function, inputs, index, place):
    own = inputs[index].flat[place]
    for step in (-STEP * (abs(own) or 1), STEP * (abs(own) or 1)):
        moved = [array.copy() for array in inputs]
        moved[index].flat[place] += step
        yield (function(moved) - function(inputs)) / step


def confirm_derivative(saved, reference, inputs, scope):
    record, claim = saved.record, saved.record.fault.claim
    place, array = claim.places[0], saved.arrays[claim.which]
    if not np.isfinite(float(array.flat[place])):
        return confirm_lanes(saved)
    cotangents = cotangents_for(record.fault.outputs, varied=record.fault.varied)

    def loss(inputs):
        return weighted(reference(*inputs), cotangents)

    def first_derivative(inputs):
        forms = [Form.of("", saved.arrays[at]) for at in record.wrt]
        along = dict(
            zip(record.wrt, cotangents_for(forms, varied=record.fault.varied), strict=True)
        )
        ends = [
            loss(
                [
                    x + along[at].astype(float) * step if at in along else x
                    for at, x in enumerate(inputs)
                ]
            )
            for step in (STEP**2, -(STEP**2))
        ]
        return (ends[0] - ends[1]) / (2 * STEP**2)

    function = loss if claim.quantity == "gradient" else first_derivative
    low, high = sorted(slopes(function, inputs, claim.which, place))
    require(
        abs(low) + abs(high) < 1e25 * (1 + abs(1 / mp.mpf(float(array.flat[place]) or 1))), "a jump"
    )
    require(outside(scope["got"], low - 1e-20, high + 1e-20, array.dtype), f"slopes {low} {high}")
    if low * high <= 0 and high - low < 1e-20:
        low = high = 0
    low, high = (
        number(each if abs(each) > 1e-27 or float(array.flat[place]) else 0) for each in (low, high)
    )
    name = f"{'∂' if claim.quantity == 'gradient' else '∂²'}{record.inputs[claim.which].name}"
    return f"{name}[{place}] = {number(scope['got'])}", low if low == high else f"{low} to {high}"


def confirm_lanes(saved):
    """The same value at every place must get the same gradient."""
    claim = saved.record.fault.claim
    arrays = [np.full(array.shape, array.flat[claim.places[0]]) for array in saved.arrays]
    script = script_for(type(saved)(saved.record, arrays)).partition("got, expected")[0]
    with contextlib.redirect_stdout(io.StringIO()):
        exec(script, scope := {})
    gradients = scope["grads"][saved.record.wrt.index(claim.which)].reshape([-1]).tolist()
    kinds = list(dict.fromkeys(map(number, gradients)))
    require(len(kinds) > 1, "the gradient is the same everywhere")
    saved.arrays[:] = arrays
    return f"∂{saved.record.inputs[claim.which].name} = {', then '.join(kinds)}", "one value"


def confirm(saved, entry):
    """What is observed, and what is right."""
    fault, claim = saved.record.fault, saved.record.fault.claim
    if fault.finding.kind == "crash":
        done = subprocess.run([sys.executable, "-c", script_for(saved)], capture_output=True)
        if done.returncode >= 0:  # Damage to memory need not kill, but the result may be wrong.
            exec(script_for(saved), scope := {})
            got = scope["out"].reshape([-1])[0].item()
            right = np.ravel(exact_reference(entry)(*exact_inputs(saved.arrays)))[0]
            require(outside(got, right, right, saved.arrays[0].dtype), "its script survives")
            return f"out[0] = {number(got)}, or the process dies", number(right)
        return "the process dies" + " in the backward" * (
            saved.record.stage != "value"
        ), "a result or an error"
    if fault.finding.kind == "timeout":
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [sys.executable, "-c", script_for(saved)], capture_output=True, timeout=20
            )
            raise Unconfirmed("its script ends")
        return "a hang" + " in the backward" * (saved.record.stage != "value"), "a result"
    if fault.finding.kind == "error":
        try:
            run_script(saved)
        except Unconfirmed:
            raise
        except Exception as error:
            exact_reference(entry)(*exact_inputs(saved.arrays))
            return type(error).__name__, "a result"
    require(claim, "no single number is claimed")
    scope = run_script(saved)
    if claim.quantity == "stale":
        return "stale memory", "the same on every run"
    reference, inputs = exact_reference(entry), exact_inputs(saved.arrays)
    if claim.quantity in ("gradient", "second"):
        return confirm_derivative(saved, reference, inputs, scope)
    right = np.asarray(reference(*inputs), object)
    if claim.quantity == "shape":
        require(tuple(scope["out"].shape) != right.shape, "the shapes agree")
        return f"shape {tuple(scope['out'].shape)}", f"{right.shape}"
    got, right, dtype = scope["got"], right.flat[claim.places[0]], fault.outputs[claim.which].numpy
    require(outside(got, right, right, dtype) if is_inexact(dtype) else got != right, f"{right}")
    return f"out[{claim.places[0]}] = {number(got)}", str(
        dtype.type(int(right))
    ) if dtype.kind in "ib" else number(right)


def confirm_apart(saved, entry):
    """A faulty kernel may spoil the heap. JAX cannot be forked, and so comes last."""
    if saved.record.recipe.framework == "jax":
        return confirm(saved, entry)
    import_module(saved.record.recipe.framework)
    with contextlib.closing(Supervisor(lambda *_: confirm(saved, entry), 60)) as worker:
        try:
            return worker.once(None)
        except Mismatch as death:
            if {death.findings[0].kind, saved.record.fault.finding.kind} != {"crash"}:
                raise
    return "the process dies", "a result or an error"


def input_text(name, array):
    values = [
        str(each).removesuffix(".0")
        for each in array.astype(
            np.float32 if array.itemsize < 4 and is_inexact(array.dtype) else array.dtype
        ).flat
    ]
    if len(values) > 4 and len(set(values)) == 1:
        values = [f"{len(values):,} times {values[0]}"]
    elif len(values) > 12:
        values = [*values[:2], "…", *values[-3:]]
    text = f"{name} = [{', '.join(values)}]" if array.ndim else f"{name} = {values[0]} (0-d)"
    shape = "x".join(map(str, array.shape))
    if (array.ndim > 1 and array.size != 1) or "…" in text:
        text += f" as {shape}"
    text += f", strides {[step // array.itemsize for step in array.strides]}" * (
        not array.flags.c_contiguous
    )
    return text


def main(reports):
    warnings.simplefilter("ignore")
    rows, doubts, seen = {name: {} for name in TITLES}, [], set()
    cases = [case for path in reports for case in json.loads(Path(path).read_text())["cases"]]
    for case in sorted(cases, key=lambda case: case["id"].startswith("jax")):
        framework, name = case["id"].partition("/")[0], case["id"].partition("::")[2]
        if case["status"] != "passed" and not case["details"].get("cases"):
            doubts.append(f"{case['id']}: {case['status']}, with no saved case")
        for path in case["details"].get("cases", ()):
            saved = load(Path(path))
            if (key := (name, saved.record.name)) in rows[framework]:
                continue
            try:
                observed, right = confirm_apart(saved, ENTRIES[name])
            except Exception as error:
                doubts.append(f"{case['id']} {saved.record.name}: {str(error)[-200:]} {path}")
                continue
            names = [each.name for each in saved.record.inputs]
            inputs = "; ".join(map(input_text, names, saved.arrays))
            dtypes = {each.dtype.name for each in saved.arrays if is_inexact(each.dtype)} - {
                "float32"
            }
            call = f"`{ENTRIES[name].spelling(framework)}`" + ", compiled" * saved.record.compiled
            # In another dtype, the same thing going wrong is most likely the same fault.
            if dtypes and (framework, name, saved.record.stage) in seen:
                continue
            seen.add((framework, name, saved.record.stage))
            rows[framework][key] = call, "; ".join([inputs, *dtypes]), observed, right
    for framework, found in rows.items():
        operators = len({name for name, _ in found})
        print(f"\n## {TITLES[framework]}\n\n{len(found)} faults in {operators} calls.\n")
        print("| Call | Least input | Observed | Right |\n|---|---|---|---|")
        print("\n".join(f"| {' | '.join(found[key])} |" for key in sorted(found)))
    print(f"{len(doubts)} findings are unconfirmed", *doubts, sep="\n", file=sys.stderr)
    return bool(doubts)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
