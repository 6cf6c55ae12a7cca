"""`opvet.locate`: which module of a model is wrong? docs/reference/checks.md is its manual.

`recording.py` keeps the `Visit` of each module in one `Step`, and `matching.py` finds its twin in
the reference. `search.py` cuts each off from those inside it (`alone.py`) and has `checks.py` try
it. `overwrites.py` finds harmful writes, `operators.py` names the operator inside a faulty module,
and `verdict.py` and `saving.py` tell the user.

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
