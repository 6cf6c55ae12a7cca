"""Put a saved case before the oracles again."""

import warnings
from dataclasses import replace

from msgspec.structs import astuple

from opvet.findings import Finding
from opvet.frameworks.call import Arguments
from opvet.repro.case import SavedCase
from opvet.repro.restore import restored
from opvet.repro.script import recipe_of
from opvet.sweep.explore import examine
from opvet.sweep.generate import Sample
from opvet.sweep.infer import OpProperties
from opvet.sweep.subject import Discarded, OperatorRaised, compiled_form, subject_for


def replayed(saved: SavedCase, operator: str = "") -> Finding | None:
    """The finding as it is now, if there still is one. This runs the case's code."""
    header = saved.record
    fn, ref, args = restored(saved, operator)
    arguments = Arguments(fn, args)
    subject = subject_for(fn, ref, arguments, recipe_of(saved).kept)
    call = replace(subject.call, name=header.operator, inputs=saved.arrays)
    subject = replace(subject, call=call, writable=header.writable, wrt=header.wrt)
    if header.compiled:
        subject = compiled_form(subject, fn, arguments)
    properties = OpProperties(*astuple(header.traits))
    sample = Sample(
        saved.arrays, header.cause, header.text, header.ordinary, thorough=header.thorough
    )
    with call.isolated(), warnings.catch_warnings(action="ignore"):
        try:
            defect = examine(subject, properties, sample, header.stage, header.seed)
        except (Discarded, OperatorRaised) as reason:
            return Finding("unchecked", f"This input can no longer be judged: {reason}")
    return defect.finding if defect else None
