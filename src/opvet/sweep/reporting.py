"""Save what a sweep has found, and put it into words."""

import shlex
import sys
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from opvet.compare.precision import Array
from opvet.findings import Finding, UsageError
from opvet.repro import case
from opvet.repro.source import as_plain, is_repetition, package_of
from opvet.sweep.infer import OpProperties
from opvet.sweep.results import Counterexample
from opvet.sweep.subject import OpUnderTest

_SHOWN_ELEMENTS = 12


@dataclass(frozen=True)
class NamedFinding:
    name: str
    finding: Finding
    path: Path | None = None
    """The saved case, if there is one."""


def save_and_describe(
    found: Counterexample,
    subject: OpUnderTest,
    properties: OpProperties,
    source: case.CallSource | None,
    variation: str,
    seed: int,
) -> NamedFinding:
    call, sample, defect = subject.call, found.least, found.defect
    arrays = [(call.label(at).name, array) for at, array in enumerate(sample.arrays)]
    inputs = "; ".join(f"{name} = {_values_text(array)}" for name, array in arrays)
    lines = [
        defect.finding.message,
        f"  finding {found.name}, from {found.first.label}{variation and f', with {variation}'}",
        f"  least input: {inputs}{sample.layout and f' ({sample.layout})'}",
    ]
    packages = package_of(call.framework), "numpy"
    finding = case.StoredFinding(defect.finding.kind, defect.finding.message)
    header = case.CaseHeader(
        schema=case.SCHEMA,
        operator=call.name,
        name=found.name,
        stage=found.stage,
        compiled=found.compiled,
        cause=sample.cause,
        text=sample.text,
        ordinary=sample.ordinary,
        thorough=sample.thorough,
        writable=list(subject.writable),
        wrt=list(subject.wrt),
        seed=seed,
        traits=case.StoredTraits(*astuple(properties)),
        fault=case.StoredFault(finding, defect.claim, defect.varied, list(defect.outputs)),
        versions={
            name: str(getattr(sys.modules.get(name), "__version__", "")) for name in packages
        },
        recipe=source,
        inputs=[case.described(name, array) for name, array in arrays],
    )
    path = None
    try:
        path = case.SavedCase(header, sample.arrays).write(None)
        lines.append(f"  replay: opvet replay {shlex.quote(str(path))}")
        if source and (missing := ", ".join(source.live.missing)):
            lines[-1] += " --operator MODULE:NAME"
            advice = "so give an importable function or object as MODULE:NAME"
            lines.append(f"  the case could not record {missing}, {advice}")
    except (OSError, UsageError) as error:
        lines.append(f"  the case could not be saved: {error}")
    return NamedFinding(found.name, replace(defect.finding, message="\n".join(lines)), path)


def _values_text(array: Array) -> str:
    flat = as_plain(array).ravel()
    if is_repetition(flat):
        text = f"{flat.size:,} times {flat[0]}"
    else:
        shown = [*flat[:3], "...", *flat[-3:]] if flat.size > _SHOWN_ELEMENTS else flat
        text = f"[{', '.join(map(str, shown))}]"
    return f"{text} as {array.dtype} {array.shape}"
