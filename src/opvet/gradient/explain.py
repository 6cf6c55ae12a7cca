"""Turn confirmed faults into a message: where, by how much, and in what pattern."""

import numpy as np

from opvet.call.backward import wrong_gradient_text
from opvet.call.repeat import difference
from opvet.compare.patterns import factor_text, numbers_text, rearrangement, region
from opvet.compare.picture import WITHIN, levels_of
from opvet.compare.precision import Array
from opvet.compare.scan import Box
from opvet.findings import Finding, Picture
from opvet.frameworks.layout import Layout, contiguous
from opvet.gradient import groups
from opvet.gradient.contract import STRIDES_IGNORED
from opvet.gradient.differences import SAFETY, central
from opvet.gradient.directions import restricted
from opvet.gradient.groups import Sums
from opvet.gradient.locate import WrongDerivative
from opvet.gradient.point import Variable, as_reals, dot, from_reals
from opvet.gradient.probe import Probe

# A change explains a fault if it is at least this share of it.
_TELLING = 1 / 4
# A rearrangement is believed if it leaves this many times less error, which chance seldom does.
_CONVINCING = 30
# Backward passes compared to see a race, which two may hide by agreeing.
_REPEATS = 3


def fault_line(variable: Variable, fault: WrongDerivative, rule: str = "backward") -> str:
    measurement, outputs = fault.measurement, np.flatnonzero(fault.cotangent)
    claimed, measured = numbers_text(measurement.claimed, measurement.measured)
    target = ""
    if outputs.size > 1:
        target = f" (a random cotangent on {outputs.size:,} outputs)"
    elif variable.point.size > 1:
        target = f" (for {variable.point.output_text(int(outputs[0]))})"
    return (
        f"  at {variable.element_text(fault.place)}: {rule} gives {claimed}, "
        f"finite differences {measured} ± {measurement.bound:.1g}{target}"
    )


def headline(variable: Variable) -> str:
    return wrong_gradient_text(variable.point.call, variable.title())


def explain(probe: Probe, sums: Sums, faults: list[WrongDerivative]) -> Finding:
    variable = probe.variable
    if change := _backward_varies(probe, faults[0]):
        message = (
            f"The backward of {variable.point.call.name} is random or nondeterministic for "
            f"{variable.title()}: on the same inputs and cotangent, {change}"
        )
        return Finding("nondeterministic", message)
    lines = [headline(variable), *(fault_line(variable, fault) for fault in faults)]
    extent = _extent(probe, sums, faults)
    if pattern := _cotangent_misuse(probe, faults[0]) or _shape_of_error(probe, extent, faults):
        lines.append(f"  pattern: {pattern}")
    picture = _picture(probe, sums, extent, faults)
    return Finding("gradient", "\n".join(lines), picture, worst=faults[0].element(variable))


def _picture(probe: Probe, sums: Sums, extent: Box, faults: list[WrongDerivative]) -> Picture:
    """Draw the errors from what has been measured already, without another run of the operator."""
    variable, width = probe.variable, probe.step.size // sums.groups
    shared = levels_of(sums.residual / sums.bound).repeat(width).reshape(*variable.array.shape, -1)
    levels = np.minimum(shared, WITHIN)
    inside = tuple(map(slice, extent.first, np.add(extent.last, 1)))
    levels[inside] = shared[inside]
    if sums.groups == variable.array.size:
        return variable.picture(levels)
    for fault in faults:
        excess = fault.measurement.gap / fault.measurement.bound
        levels.flat[fault.place] = int(levels_of(np.array(excess)))
    note = (
        f"Elements were measured {variable.array.size // sums.groups:,} at a time, then narrowed "
        "down to a box. Some inside it may be right."
    )
    return variable.picture(levels, note)


def _backward_varies(probe: Probe, fault: WrongDerivative) -> str | None:
    variable = probe.variable
    first, *later = (
        from_reals(variable.gradient(fault.cotangent, probe.layout), variable.array)
        for _ in range(_REPEATS)
    )
    return next(filter(None, (difference("gradient", first, again) for again in later)), None)


def _cotangent_misuse(probe: Probe, fault: WrongDerivative) -> str | None:
    variable, measurement = probe.variable, fault.measurement

    def under(cotangent: Array, layout: Layout = probe.layout) -> float:
        return float(variable.gradient(cotangent, layout)[fault.place])

    usual, margin = (
        under(fault.cotangent),
        measurement.gap * np.abs(fault.cotangent).max() * _TELLING,
    )
    if abs(under(fault.cotangent, contiguous) - usual) > margin:
        return STRIDES_IGNORED
    opposite = under(-fault.cotangent)
    if usual and opposite == usual:
        ignored = under(fault.cotangent * 0) == usual
        return "the backward ignores " + ("the cotangent" if ignored else "the cotangent's sign")
    if abs(usual + opposite) > margin:
        return "the backward is not linear in the cotangent"
    return None


def _shape_of_error(probe: Probe, extent: Box, faults: list[WrongDerivative]) -> str | None:
    array = probe.variable.array
    whole = groups.sums(probe, groups.whole(probe.variable))

    def is_right(gradient: Array) -> bool:
        claimed = dot(as_reals(gradient), probe.step) / probe.unit
        return bool(
            abs(claimed - whole.measured[0]) <= whole.bound[0] < whole.residual[0] / _CONVINCING
        )

    wide = np.complex128 if array.dtype.kind == "c" else np.float64
    if reordered := rearrangement(probe.gradient.view(wide).reshape(array.shape), is_right):
        return reordered
    found = [region(array.shape, extent), _factor(faults)]
    return "; ".join(filter(None, found)) or None


def _factor(faults: list[WrongDerivative]) -> str | None:
    found = [fault.measurement for fault in faults]
    if any(abs(one.measured) <= one.bound for one in found):
        return None
    ratios = [one.claimed / one.measured for one in found]
    scatter = max(one.bound / abs(one.measured) for one in found)
    if max(ratios) - min(ratios) > 2 * scatter * abs(ratios[0]) or (len(ratios) < 2 and ratios[0]):
        return None
    return factor_text(ratios[0], scatter)


def _extent(probe: Probe, sums: Sums, faults: list[WrongDerivative]) -> Box:
    """Find the smallest box that holds the wrong elements, by binary search along each axis."""
    array = probe.variable.array
    parts = probe.step.size // array.size
    known = Box.around(np.array([fault.place // parts for fault in faults]), array.shape)
    if sums.groups == array.size:
        return known | Box.around(np.flatnonzero(sums.over), array.shape)
    places = np.arange(probe.step.size, like=probe.step).reshape(*array.shape, parts)
    first, last = [], []
    for axis, size in enumerate(array.shape):
        along = np.moveaxis(places, axis, 0)
        first.append(_clean_layers(probe, along, known.first[axis]))
        last.append(size - 1 - _clean_layers(probe, along[::-1], size - 1 - known.last[axis]))
    return Box(tuple(first), tuple(last))


def _clean_layers(probe: Probe, layers: Array, most: int) -> int:
    """Count the leading layers that hold no wrong element, up to `most`."""
    clean = 0
    while clean < most:
        middle = (clean + most + 1) // 2
        places = layers[clean:middle].ravel()
        change = central(probe.variable, restricted(probe.step, places))
        residual = probe.claimed[places].sum() - dot(probe.cotangent, change) / probe.unit
        if abs(residual) <= SAFETY * np.sqrt(probe.noise[change != 0].sum() + 1):
            clean = middle
        else:
            most = middle - 1
    return clean
