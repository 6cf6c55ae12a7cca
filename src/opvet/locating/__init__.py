"""`opvet.locate` finds the wrong modules of a model. docs/reference/checks.md is its manual.

`run.py` directs the work. `recording.py` watches one training step (`step.py`), and keeps each call
of a module as a `Visit` (`visits.py`). `matching.py` finds each call's counterpart in the
reference. `search.py` cuts each module off from those inside it (`alone.py`), and has `checks.py`
check it. `overwrites.py` finds harmful writes, and `operators.py` names the operator inside a
faulty module. `verdict.py` and `saving.py` tell the user, and `interrupts.py` makes Ctrl-C safe.

The package is not called `locate`, since importing it would then hide the function.
"""

from collections.abc import Mapping
from typing import Any

from opvet.locating.run import located
from opvet.locating.saving import saved
from opvet.locating.verdict import ModelSummary, verdict

__tracebackhide__ = True


def locate(
    model: Any, *inputs: Any, against: Any = None, kwargs: Mapping[str, Any] | None = None
) -> ModelSummary:
    """Check each module of `model` alone, at the inputs and cotangents of one training step.

    `against` is a model that is known to be right, whose modules are paired by name. Without it,
    each module is held to its own float64 run and to finite differences. A `Mismatch` names the
    faulty modules, and a pass returns a summary of what was checked.
    """
    with located(model, inputs, kwargs, against) as found:
        findings = [saved(fault, found) for fault in found.faults]
    return verdict(findings, found.summary)
