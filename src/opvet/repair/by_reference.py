"""Repair a test that has no comparison, with random inputs and the results of a reference."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from opvet.ascend.running import launches_in
from opvet.ascend.sweep.reference import Rejected
from opvet.ascend.trace import Trace, TracedLaunch
from opvet.repair.blame import fault_in
from opvet.repair.closeness import decoded, dtype_of
from opvet.repair.cpp_edits import Site, string_literal
from opvet.repair.evidence import HEADER, IDLE, SCRIPT, Evidence, Repair, Unrepairable, shipping
from opvet.repair.patch import Edit
from opvet.repair.readings import Tensor, readings
from opvet.repair.reference import OperatorParts
from opvet.repair.source_numbers import tiling_fields
from opvet.repair.trials import ReferenceTrial, trial_of

_Given = dict[tuple[int, int], bytes]


@dataclass(frozen=True)
class _Check:
    trial: ReferenceTrial
    slacks: Mapping[Tensor, int]
    fault: str = ""


def with_reference(evidence: Evidence, operator: OperatorParts) -> Iterator[Repair]:
    if not (reference := operator.reference):
        raise Unrepairable(
            "Nothing says what the output should be, and the kernel's own is no proof. Name a "
            "NumPy function, as in --ref numpy:add or --ref refs.py:gelu."
        )
    edits: list[Edit] = []
    checks: list[_Check] = []
    gaps, given = list[str](), _Given()
    sites = {evidence.launch_site(x)[0].place: x for x in reversed(evidence.trace.launches)}
    for launch in sorted(sites.values(), key=lambda each: each.number):
        site, spelt = evidence.launch_site(launch)
        try:
            checks.append(check := _check_of(evidence, operator, launch, given))
        except Unrepairable as why:
            gaps.append(f"Launch {launch.number + 1}: {why}" if len(sites) > 1 else str(why))
            continue
        given |= check.trial.given(launch)
        name, copy = reference.seen_from(site.file.path.parent, operator.root)
        variable = f"reference{len(checks) if len(checks) > 1 else ''}"
        edits += [*_statements(site, spelt, check, name, variable), *copy]
        edits += shipping(site.file, HEADER, SCRIPT)
    if not checks:
        raise Unrepairable(gaps[0])
    fills = "fills its inputs, and " if given else ""
    yield Repair(
        tuple(edits),
        f"{fills}compares the output with {reference.name}",
        next((each.fault for each in checks if each.fault), ""),
        tuple(remark for each in checks for remark in _remarks(each)),
        gaps[0] if gaps else "",
    )


def _check_of(
    evidence: Evidence, operator: OperatorParts, launch: TracedLaunch, earlier: _Given
) -> _Check:
    """Return the first reading on which kernel and reference agree, or else a certain fault."""
    reference, tracer = operator.reference, evidence.result.tracer
    assert reference
    site = evidence.launch_sites(launch)[0]
    code = (
        site.file.code[: site.file.tokens.starts[site.file.functions[0].first]] + site.code_before
    )
    runs: list[tuple[_Given, Trace]] = [({}, evidence.trace)]

    def run_with(given: _Given) -> Trace:
        if not any(given == each for each, _ in runs):
            runs.append((given, tracer.run(given=given)))
        return next(trace for each, trace in runs if each == given)

    # Given zeros, a kernel may skip an input or an output, so it is watched on ones instead.
    if not all(each.read_as or each.written for each in launch.tensors):
        woken = run_with(earlier | _ones(launch)).launches[launch.number :]
        launch = woken[0] if woken and woken[0].arguments else launch
    first, refusals = None, []
    for reading in readings(launch, code, operator.definition, operator.forms, reference.function):
        try:
            trial = trial_of(reference, reading, run_with(earlier), launch)
        except Rejected as why:
            refusals.append(f"Read as {reading}, the call does not suit the reference: {why}.")
            continue
        fed = run_with(earlier | trial.given(launch))
        if launches_in(fed.run)[launch.number :][:1] == ["idle"] and not trial.drawn_indices:
            evidence.require_work(evidence.launch_site(launch)[0])
            return _Check(trial, {}, f"{IDLE} The types and shapes are guessed ({reading}).")
        actual = trial.actual(fed, launch)
        if slacks := trial.slacks(actual):
            return _Check(trial, slacks)
        first = first or (trial, actual)
    if first:
        return _Check(first[0], {}, fault_in(operator, *first, tiling_fields(code)))
    why_not = refusals[0] if refusals else "No form in opvet.toml has the sizes of this launch."
    raise Unrepairable(
        f"{why_not} State its shapes, attributes and ranges under "
        f"[[kernel.{operator.folder.name}.forms]] in opvet.toml, or give another --ref."
    )


def _ones(launch: TracedLaunch) -> _Given:
    """Return ones for each unfilled input of a launch."""
    unfilled = {x: dtype_of(x.read_as) for x in launch.tensors if not x.is_filled}
    return {
        (launch.number, x.position): np.ones_like(decoded(bytes(x.size), dtype)).tobytes()
        for x, dtype in unfilled.items()
        if dtype
    }


def _statements(
    site: Site, spelt: list[str], check: _Check, name: str, variable: str
) -> list[Edit]:
    """Return the edits that prepare the reference before a launch, and compare after it."""
    trial = check.trial
    attributes = json.dumps(trial.reading.attributes)
    given = [
        string_literal(name),
        *([f'R"json({attributes})json"'] if trial.reading.attributes else []),
    ]
    calls = []
    for number, tensor in enumerate(trial.reading.inputs):
        if tensor is None:
            calls.append("AbsentInput()")
            continue
        shape = ", ".join(map(str, tensor.shape))
        ends = "".join(f", {each:g}" for each in trial.ranges.get(number, ()))
        method = "RandomInput" if ends else "Input"
        calls.append(
            f'{method}({spelt[tensor.argument.position]}, "{tensor.dtype}", {{{shape}}}{ends})'
        )
    for tensor in trial.outputs:
        if tensor is None:
            calls.append("UnusedOutput()")
            continue
        slack = check.slacks.get(tensor, 1)
        size = f"{trial.expected[tensor].size}{f', /*slack=*/{slack}' if slack > 1 else ''}"
        calls.append(f'Output({spelt[tensor.argument.position]}, "{tensor.dtype}", {size})')
    before = [
        f"expected::Reference {variable}({', '.join(given)});",
        *(f"{variable}.{call};" for call in calls),
        f"EXPECT_TRUE({variable}.Prepare());",
    ]
    return site.surrounded(before, [f"EXPECT_TRUE({variable}.Matches());"])


def _remarks(check: _Check) -> Iterator[str]:
    reading = check.trial.reading
    if reading.guessed and not check.fault:
        chosen = ", ".join(f"{name}={reading.attributes[name]!r}" for name in reading.guessed)
        yield f"The test does not state its attributes. It agrees with the reference at {chosen}."
    for tensor, slack in check.slacks.items():
        if slack > 1:
            yield f"{tensor.name} is off by more than its rounding, so it gets a slack of {slack}."
    if not all(check.trial.outputs):
        yield "The reference has a result that the kernel does not write, and that is not compared."
