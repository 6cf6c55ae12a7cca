"""Explain why a mutant changes nothing in a test's calls, although it would in other calls."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np

from opvet.audit.changes import VECTOR
from opvet.audit.mutants import BLOCK, LARGE, TRIGGERS, Mutant, is_default, targeted, wrong_values
from opvet.audit.python.injector import differs
from opvet.call.options import TensorGuess, other_values
from opvet.call.recorded import Arrays, RecordedCall
from opvet.compare.precision import Array, is_inexact, widen

Result = tuple[RecordedCall, Arrays]

# Rows are not made longer in a call that would then have more elements than this.
_MOST_ELEMENTS = 1 << 21
# A row of this length is longer than a block, and has a tail.
_LONG_ROW = BLOCK + 7
# Two inputs count as proportional within this share, which allows for bfloat16's rounding.
_PROPORTIONAL = 1e-2
# The advice names this many things that are special about the data.
_MOST_FACTS = 3
_ADVICE = {
    "ignored-strides": "every input is contiguous. Add a transposed or sliced one",
    "long-rows": f"no row is longer than {BLOCK:,} elements. Add a case with longer ones",
    "large-values": f"no value is larger than {LARGE}. Add a case with larger ones",
}


def changes(mutant: Mutant, recorded: RecordedCall, outputs: Arrays) -> bool:
    wrong = wrong_values(mutant, recorded, outputs)
    results = [name for name in wrong if name in (recorded.slots or wrong)]
    return any(differs(mutant, outputs[name], wrong[name]) for name in results)


def is_finite(outputs: Arrays) -> bool:
    return all(np.isfinite(each).all() for each in outputs.values() if is_inexact(each.dtype))


def never_given(name: str) -> str:
    return f"{name} is never given. Add a case that passes it"


def hidden_by_size(mutant: Mutant, recorded: RecordedCall, outputs: Arrays) -> str | None:
    sizes = [array.size for array in targeted(mutant, recorded, outputs).values()]
    if mutant.kind == "dropped-tail" and any(size % VECTOR == 0 for size in sizes):
        return (
            f"a length of {max(sizes):,} divides evenly by {VECTOR}. "
            "Add a case with an odd length, which leaves a loop a tail"
        )
    return None


def hidden_by_values(
    mutant: Mutant, recorded: RecordedCall, others: Sequence[Result], outputs: Arrays
) -> str | None:
    """Say how the test's values hide a mutant. `others` are the same call with other values."""
    if mutant.kind in TRIGGERS:
        return _ADVICE[mutant.kind] if _can_be_triggered(mutant, recorded) else None
    name = mutant.part
    attribute = recorded.attributes.get(name) if mutant.kind == "ignored-attribute" else None
    if attribute and is_default(attribute):
        if not _heeds(name, [(recorded, outputs), *others]):
            return None
        if attribute.value is None:
            return never_given(name)
        return f"{name} is always {attribute.value!r}. Add a case that changes it"
    if not any(changes(mutant, *other) for other in others):
        return None
    if attribute:
        return f"{name} makes no difference to these inputs. Add some to which it does"
    if all(recorded.call.inputs[at].size == 1 for at in recorded.operands()):
        return "each input has only one element. Add a case with many"
    return f"{_peculiarity(recorded)}. Use random values of both signs, drawn for each input"


def _can_be_triggered(mutant: Mutant, recorded: RecordedCall) -> bool:
    """Tell whether the operator gives finite results for inputs at which the mutant is wrong."""
    inputs, operands = list(recorded.call.inputs), recorded.operands()
    if not (operands and (first := inputs[operands[0]]).size > 1):
        return False
    if mutant.kind == "ignored-strides":
        inputs[operands[0]] = np.repeat(first, 2, -1)[..., ::2]
    elif mutant.kind == "large-values":
        large = widen(first) * 2 * LARGE / abs(widen(first)).max()
        inputs[operands[0]] = large.astype(first.dtype)
    else:  # Axes of equal length are taken to be tied.
        shapes = [[_LONG_ROW if x == first.shape[-1] else x for x in it.shape] for it in inputs]
        if max(map(math.prod, shapes)) > _MOST_ELEMENTS:
            return False
        inputs = list(map(np.resize, inputs, shapes))
    try:
        results = (other := recorded.at(inputs)).run()
    except Exception:  # The operator refuses them.
        return False
    return is_finite(results) and changes(mutant, other, results)


def _heeds(name: str, calls: Sequence[Result]) -> bool:
    """Tell whether some other value of an attribute changes the results."""
    recorded, outputs = calls[0]
    attribute, arrays = recorded.attributes[name], [*recorded.call.inputs, *outputs.values()]
    guesses = other_values(name, attribute.value, [it.shape for it in arrays], recorded.doc)
    for guess, (call, results) in product(guesses, calls):
        value = _tensor(guess, call) if isinstance(guess, TensorGuess) else guess
        varied = replace(call, attributes={name: attribute._replace(ignored=value)})
        if changes(Mutant("ignored-attribute", name), varied, results):
            return True
    return False


def _tensor(guess: TensorGuess, recorded: RecordedCall) -> Any:
    call, values = recorded.call, np.random.default_rng(0).uniform(0.5, 1.5, guess.shape)
    for at in recorded.operands()[:1]:
        array = values > 0.75 if guess.is_mask else values.astype(call.inputs[at].dtype)
        return call.framework.from_numpy(np.asarray(array), call.templates[at])
    return None


def _peculiarity(recorded: RecordedCall) -> str:
    inputs = {recorded.names[at]: recorded.call.inputs[at] for at in recorded.operands()}
    arrays: dict[str, Array] = {name: widen(it) * 1.0 for name, it in inputs.items() if it.size}
    constant = {name: a.flat[0] for name, a in arrays.items() if (a == a.flat[0]).all()}
    words: dict[Any, str] = {0: "zeros", 1: "ones"}
    facts = [f"{name} is all {words.get(at, f'{at:g}')}" for name, at in constant.items()]
    for (one, a), (other, b) in combinations(arrays.items(), 2):
        if a.shape == b.shape and not {one, other} & constant.keys():
            ratio = np.vdot(a, b) / np.vdot(a, a)
            if np.allclose(b, ratio * a, rtol=_PROPORTIONAL, atol=0):
                facts.append(f"{other} = {'' if np.isclose(ratio, 1) else f'{ratio:.3g} * '}{one}")
    varied = {name: array for name, array in arrays.items() if name not in constant}
    facts += [
        f"{name} holds only whole numbers" for name, a in varied.items() if (a == a.round()).all()
    ]
    signs = [f"{name} is never negative" for name, a in varied.items() if (a.real >= 0).all()]
    return ", and ".join([*facts, *signs][:_MOST_FACTS]) or "its values are a special case"
