"""Propose the repairs of a case, smallest first, and the changes of data that strengthen them."""

from collections.abc import Iterator
from dataclasses import replace

from opvet.files import shown
from opvet.repair.by_data_files import expected_files, files_compared, loaded_inputs
from opvet.repair.by_marks import marked_outputs
from opvet.repair.by_reference import with_reference
from opvet.repair.by_script import broken_script, called_script, uncalled_script
from opvet.repair.data_edits import DataChange
from opvet.repair.evidence import Evidence, Repair, Unrepairable
from opvet.repair.patch import Edit
from opvet.repair.reference import OperatorParts


def repairs(evidence: Evidence, operator: OperatorParts) -> Iterator[Repair]:
    """Yield each possible repair, and then raise `Unrepairable` with the known reasons."""
    reasons = []
    for way in (
        _with_own_scripts(evidence),
        with_reference(evidence, operator),
        marked_outputs(evidence, operator),
    ):
        try:
            yield from way
        except Unrepairable as why:
            reasons.append(str(why))
    raise Unrepairable("\n  ".join(dict.fromkeys(reasons)))


def changed_data(evidence: Evidence, change: DataChange) -> list[Edit]:
    """Return the edits that apply a change to the inputs which the case's data scripts make."""
    compared = {x.path for each in evidence.diagnosis.comparisons for x in each.real.reads}
    edits = []
    for command in evidence.trace.commands if compared else ():
        lines = {each.line for each in command.writes if each.path not in compared}
        if lines and not command.launches_before and (script := evidence.script_of(command)):
            edits += change(script, lines)
    return edits


def _with_own_scripts(evidence: Evidence) -> Iterator[Repair]:
    diagnosis = evidence.diagnosis
    if diagnosis.form == "script-breaks":
        assert diagnosis.broken
        yield broken_script(evidence, diagnosis.broken)
        return
    scripted = called_script(evidence) if diagnosis.comparisons else uncalled_script(evidence)
    if "uninitialized" not in evidence.result.kinds:
        yield from scripted
        yield from files_compared(evidence)
    elif fills := loaded_inputs(evidence)[0]:
        # Which file belongs to which input is a guess, so a failure then shows nothing.
        for each in scripted:
            summary = f"loads its inputs, and {each.summary}"
            yield replace(each, edits=(*fills, *each.edits), summary=summary, fault="")
    if not diagnosis.comparisons:
        yield from expected_files(evidence)
    if diagnosis.uncalled:
        raise Unrepairable(
            f"{shown(diagnosis.uncalled[0])} cannot be called on what the test saves. Load the "
            "inputs and save the output as it expects, and run --fix again."
        )
