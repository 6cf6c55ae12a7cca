"""Save a counterexample and write its message, or check a saved case again."""

import warnings
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from msgspec import structs

from opvet.compare.precision import Array
from opvet.findings import Finding
from opvet.frameworks.spelling import package_of
from opvet.repro import case
from opvet.repro.call import replay_lines, restored
from opvet.repro.case import CallSource, SavedCase
from opvet.repro.literals import as_plain, is_repetition
from opvet.sweep.binding import compiled_form, subject_for
from opvet.sweep.explore import examine
from opvet.sweep.results import Counterexample
from opvet.sweep.sample import Sample
from opvet.sweep.subject import NO_ANSWER, OpProperties, OpUnderTest

_SHOWN_ELEMENTS = 12


@dataclass(frozen=True)
class NamedFinding:
    name: str
    finding: Finding
    path: Path | None = None
    """The saved case, if there is one."""


def save(
    found: Counterexample, subject: OpUnderTest, source: CallSource | None, title: str, seed: int
) -> NamedFinding:
    call, sample, defect = subject.call, found.least, found.defect
    arrays = [(call.label(at).name, array) for at, array in enumerate(sample.arrays)]
    texts = [f"{name} = {_values_text(array)}" for name, array in arrays]
    inputs = "; ".join(text + sample.layout_text(at) for at, text in enumerate(texts))
    lines = [
        defect.finding.message,
        f"  finding {found.name}, from {found.first.label}{title and f', with {title}'}",
        f"  least input: {inputs}",
    ]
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
        traits=case.StoredTraits(*astuple(subject.properties)),
        fault=case.StoredFault(finding, defect.claim, defect.varied, list(defect.outputs)),
        versions=case.versions(package_of(call.framework)),
        recipe=source,
        inputs=[
            case.described(name, array, call.offsets.get(at, 0), at in call.parameters)
            for at, (name, array) in enumerate(arrays)
        ],
        earlier=[
            case.described(name, x) for (name, _), x in zip(arrays, sample.earlier, strict=False)
        ],
        destroys=list(subject.destroys),
        rtol=subject.rtol,
    )
    ending, path = replay_lines(SavedCase(header, sample.arrays, sample.earlier))
    lines += ending
    return NamedFinding(found.name, replace(defect.finding, message="\n".join(lines)), path)


def replayed(saved: SavedCase, operator: str = "", reference: str = "") -> Finding | None:
    """Run the case's code, and return its finding if it still has one."""
    header = saved.record
    arguments, standard = restored(saved, operator, reference)
    subject = subject_for(arguments, standard, saved.source.kept)
    offsets = {at: form.offset for at, form in enumerate(header.inputs)}
    call = replace(subject.call, name=header.operator, inputs=saved.arrays, offsets=offsets)
    subject = replace(subject, call=call, writable=header.writable, wrt=header.wrt)
    subject = replace(subject, destroys=header.destroys, rtol=header.rtol)
    if (claim := header.fault.claim) and claim.quantity == "dtype":
        subject = replace(subject, dtypes={header.fault.outputs[claim.which].name: claim.expected})
    if header.compiled:
        subject = compiled_form(subject, arguments)
    subject = replace(subject, properties=OpProperties(*structs.astuple(header.traits)))
    sample = Sample(saved.arrays, header.cause, header.text, header.ordinary, True, header.thorough)
    sample = replace(sample, earlier=saved.earlier)
    with call.isolated(), warnings.catch_warnings(action="ignore"):
        try:
            defect = examine(subject, sample, header.stage, header.seed)
        except NO_ANSWER as reason:
            return Finding("unchecked", f"This input can no longer be judged: {reason}")
    return defect.finding if defect else None


def _values_text(array: Array) -> str:
    flat = as_plain(array).ravel()
    shown = [*flat[:3], "...", *flat[-3:]] if flat.size > _SHOWN_ELEMENTS else flat
    text = f"[{', '.join(map(str, shown))}]"
    if is_repetition(flat):
        text = f"{flat.size:,} times {flat[0]}"
    return f"{text} as {array.dtype} {array.shape}"
