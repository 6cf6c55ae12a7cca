"""Save what a sweep has found, and put it into words."""

import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from opvet.compare.precision import Array
from opvet.findings import Finding
from opvet.repro.case import FOLDER, SCHEMA, Recipe, Record, SavedCase, described
from opvet.repro.source import as_plain, is_repetition, package_of
from opvet.sweep.campaign import Found
from opvet.sweep.infer import Traits
from opvet.sweep.subject import OpUnderTest

_SHOWN_ELEMENTS = 12


@dataclass(frozen=True)
class Reported:
    name: str
    finding: Finding
    path: Path | None


def reported(
    found: Found,
    subject: OpUnderTest,
    traits: Traits,
    recipe: Callable[[], Recipe | None],
    variation: str,
    seed: int,
) -> Reported:
    call, trial = subject.call, found.trial
    inputs = "; ".join(
        f"{call.label(at).name} = {_values_text(array)}" for at, array in enumerate(trial.arrays)
    )
    origin = f"{found.first.label}{f', with {variation}' * bool(variation)}"
    lines = [found.fault.finding.message, f"  finding {found.name}, from {origin}"]
    lines.append(f"  least input: {inputs}{f' ({trial.layout})' * bool(trial.layout)}")
    package = package_of(call.framework)
    versions = {
        name: str(getattr(sys.modules.get(name), "__version__", "")) for name in (package, "numpy")
    }
    plain = structs.replace(found.fault, finding=replace(found.fault.finding, picture=None))
    record = Record(
        schema=SCHEMA,
        operator=call.name,
        name=found.name,
        stage=found.stage,
        compiled=found.compiled,
        cause=trial.cause,
        text=trial.text,
        ordinary=trial.ordinary,
        thorough=trial.thorough,
        writable=list(subject.writable),
        wrt=list(subject.wrt),
        seed=seed,
        traits=traits,
        fault=plain,
        versions=versions,
        recipe=recipe(),
        inputs=[described(call.label(at).name, each) for at, each in enumerate(trial.arrays)],
    )
    path = None
    try:
        path = SavedCase(record, trial.arrays).write(FOLDER)
        command = f"  replay: opvet replay {shlex.quote(str(path))}"
        if record.recipe and (missing := record.recipe.live.missing):
            command += f" --operator MODULE:NAME\n  the case could not record {', '.join(missing)}"
            command += ", so give an importable function or object as MODULE:NAME"
        lines.append(command)
    except OSError as error:
        lines.append(f"  the case could not be saved: {error}")
    finding = replace(found.fault.finding, message="\n".join(lines))
    return Reported(found.name, finding, path)


def _values_text(array: Array) -> str:
    flat = as_plain(array).ravel()
    if is_repetition(flat):
        text = f"{flat.size:,} times {flat[0]}"
    else:
        shown = [*flat[:3], "...", *flat[-3:]] if flat.size > _SHOWN_ELEMENTS else flat
        text = f"[{', '.join(map(str, shown))}]"
    return f"{text} as {array.dtype} {array.shape}"
