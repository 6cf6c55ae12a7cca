"""Turn a search into one fault for each faulty kind of module, or into a summary of the pass."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.locating.matching import unshared_inputs
from opvet.locating.operators import culprit_text
from opvet.locating.search import Search
from opvet.locating.visits import Visit

__tracebackhide__ = True

# A message lists this many paths of modules.
_SHOWN = 5


@dataclass(frozen=True)
class Fault:
    finding: Finding
    shown_by: Visit
    """This is the smallest call that shows the fault again."""


@dataclass(frozen=True)
class ModelSummary:
    """This says what `opvet.locate` has checked. The model itself has the path ""."""

    checked: list[str]
    """These modules were checked in full. Those that only call others are not listed."""
    unchecked: dict[str, str]
    """These are the other modules, each with the reason. There are none if `locate` returns."""

    def __str__(self) -> str:
        paths = defaultdict(list)
        for path, reason in self.unchecked.items():
            paths[reason].append(path)
        lines = [f"{len(self.checked)} modules checked, {len(self.unchecked)} not in full"]
        return "\n".join([*lines, *(f"  {_listed(it)}: {reason}" for reason, it in paths.items())])


def summary_of(search: Search) -> ModelSummary:
    outcomes = search.outcomes.items()
    unchecked = {visit.path: it.doubts[0] for visit, it in outcomes if it.doubts}
    paths = dict.fromkeys(visit.path for visit, _ in outcomes)
    return ModelSummary([path for path in paths if path not in unchecked], unchecked)


def faults_of(search: Search, writes: Sequence[tuple[Visit, Finding]]) -> list[Fault]:
    """Modules of one class that fail in one way share a fault, which the first of them shows."""
    groups: dict[object, list[tuple[Visit, Finding]]] = defaultdict(list)
    for visit in _as_they_ended(search.root):
        findings = [finding for writer, finding in writes if writer is visit]
        findings += search.outcomes[visit].faults if search.is_faulty(visit) else []
        if findings:
            groups[type(visit.layer), findings[0].kind].append((visit, findings[0]))
    return [_fault(search, group, group[0] in writes) for group in groups.values()]


def verdict(findings: Sequence[Finding], summary: ModelSummary) -> ModelSummary:
    if findings:
        raise Mismatch(*findings)
    require_all_checked(summary)
    return summary


def require_all_checked(summary: ModelSummary) -> None:
    """Raise `Inconclusive` if a module was left unchecked, since that may be the faulty one."""
    if summary.unchecked or not summary.checked:
        advice = "Check those with opvet.check, or give against= a model that takes float64."
        message = f"No fault was found, but one may hide in what was left: {summary}\n  {advice}"
        raise Inconclusive(Finding("unchecked", message, modules=tuple(summary.unchecked)))


def _fault(search: Search, group: list[tuple[Visit, Finding]], is_write: bool) -> Fault:
    (visit, finding), paths = group[0], tuple(dict.fromkeys(it.path for it, _ in group))
    shown_by = search.root if is_write else search.compiled_in.get(visit, visit)
    if visit in search.compiled_in or search.backend.layers.compiler_of(visit.layer):
        where = " when it is compiled"
    else:
        where = "" if is_write else culprit_text(search.backend, visit, search.cuts[visit], finding)
    lines = [f"{visit.title} is wrong{where}", *(f"  {it}" for it in finding.message.splitlines())]
    if own := unshared_inputs(visit):
        lines.append(f"  the reference has another form of {', '.join(own)}, and was given its own")
    if visit.counterpart and visit.counterpart.layer.training != visit.layer.training:
        lines.append("  only one of the module and its reference is in training mode")
    if paths[1:]:
        lines.append(f"  the same in {_listed(paths[1:])}")
    return Fault(replace(finding, message="\n".join(lines), modules=paths), shown_by)


def _as_they_ended(visit: Visit) -> Iterator[Visit]:
    for child in visit.children:
        yield from _as_they_ended(child)
    yield visit


def _listed(paths: Sequence[str]) -> str:
    shown = ", ".join(path or "the model itself" for path in paths[:_SHOWN])
    return shown + (f" and {len(paths) - _SHOWN} more" if paths[_SHOWN:] else "")
