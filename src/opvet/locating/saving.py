"""Save a faulty module for `opvet replay`, or search a saved one again."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace

from opvet.call.arguments import Arguments
from opvet.call.reference import TensorReference
from opvet.findings import Finding, Inconclusive, ReferenceConflict, UsageError
from opvet.frameworks.protocol import Tensor
from opvet.locating.matching import unshared_inputs
from opvet.locating.run import Located, located
from opvet.locating.verdict import Fault, require_all_checked
from opvet.locating.visits import Recorded, Visit, filled
from opvet.repro import case
from opvet.repro.call import loaded, replay_lines, source_of_call, source_without_operator
from opvet.repro.case import CallSource, SavedCase

# Parameters beyond this many bytes are a checkpoint, which the user has already.
_MOST_BYTES = 1 << 26


def saved(fault: Fault, found: Located) -> Finding:
    """Save a fault, and return its finding with the command that shows it again.

    A module is saved whole if it can be written down. Otherwise the case holds the model's inputs,
    and the user names the model.
    """
    visit = fault.shown_by
    if not (written := _with_module(visit, found)):
        visit = found.root
        arguments = _arguments(visit, _unnamed)
        written = (
            arguments,
            source_without_operator(arguments, has_reference=bool(visit.counterpart)),
        )
    (arguments, source), finding = written, fault.finding
    call, path = arguments.bind(), f"{finding.modules[0]}."
    tracked = [at for at, it in enumerate(visit.inputs.values()) if it.is_tracked]
    results = {name: it for name, it in visit.outputs.items() if it.is_tracked}
    cotangents = {name: it.cotangent for name, it in results.items() if it.cotangent is not None}
    outputs = [case.Form.of(name, it.values) for name, it in results.items()]
    header = case.CaseHeader(
        schema=case.SCHEMA,
        operator=type(visit.layer).__name__,
        name=finding.modules[0],
        stage=case.GRADIENT if finding.kind == "gradient" else case.VALUE,
        compiled=False,
        cause="autocast" if visit.mode.autocast else "example",
        text="the inputs that it had in the model",
        ordinary=True,
        thorough=True,
        writable=[],
        wrt=[*tracked, *call.parameters],
        seed=0,
        traits=case.StoredTraits(False, False, False, 1.0, 1.0, 1.0, ()),
        fault=case.StoredFault(
            case.StoredFinding(finding.kind, finding.message), None, True, outputs
        ),
        versions=case.versions(source.framework),
        recipe=source,
        inputs=[
            case.described(call.label(at).name, array, call.offsets[at], at in call.parameters)
            for at, array in enumerate(call.inputs)
        ],
        module=path.removeprefix(f"{visit.path}.").removesuffix("."),
        cotangents=[case.described(name, array) for name, array in cotangents.items()],
    )
    lines, _ = replay_lines(SavedCase(header, call.inputs, (), list(cotangents.values())))
    return replace(finding, message="\n".join([finding.message, *lines]))


def replayed(saved: SavedCase, operator: str = "", reference: str = "") -> Finding | None:
    """Return the saved module's finding as it is now, if it has one. This runs the case's code."""
    header = saved.record
    arguments, tensors, against = loaded(saved, operator, reference)
    framework = arguments.framework
    for index in set(header.wrt) - set(arguments.parameters):
        tensors[index] = framework.tracked(tensors[index])
    args, kwargs = arguments.split(arguments.rebuilt(tensors))
    cotangents = {
        form.name: it for form, it in zip(header.cotangents, saved.cotangents, strict=True)
    }
    with (
        arguments.holding(tensors),
        framework.autocast(tensors[0]) if header.cause == "autocast" else nullcontext(),
        located(arguments.fn, args, kwargs, against, cotangents) as found,
    ):
        findings = [fault.finding for fault in found.faults]
    if findings:
        return next((it for it in findings if header.module in it.modules), findings[0])
    if header.module and header.module not in {visit.path for visit in found.root.below()}:
        raise Inconclusive(Finding("unchecked", f"The operator runs no module {header.module}."))
    if reason := found.summary.unchecked.get(header.module or ""):
        raise Inconclusive(Finding("unchecked", f"The module can no longer be judged: {reason}"))
    require_all_checked(found.summary)
    return None


def _with_module(visit: Visit, found: Located) -> tuple[Arguments, CallSource] | None:
    backend, arguments = found.backend, _arguments(visit, visit.layer).with_parameters()
    # A case cannot say that a call is made without gradients, or differently in the reference.
    is_plain = visit.mode.gradients and backend.elsewhere is None and not unshared_inputs(visit)
    size = sum(it.itemsize * int(it.numel()) for it in arguments.tensors)
    if not (is_plain and visit.inputs) or size > _MOST_BYTES:
        return None
    with suppress(ReferenceConflict, UsageError):
        counterpart = visit.counterpart
        reference = (
            TensorReference(arguments, counterpart.layer, backend.framework)
            if counterpart
            else None
        )
        source = source_of_call(arguments, reference, arguments.bind(), None)
        if not source.live.missing:
            return arguments, source
    return None


def _arguments(visit: Visit, fn: Callable[..., object]) -> Arguments:
    def tensor(_: str, recorded: Recorded) -> Tensor:
        return recorded.tensor

    slots = {name: filled(slot, name, tensor) for name, slot in visit.slots.items()}
    return Arguments(fn, *visit.split(slots))


def _unnamed(*args: object) -> None:
    """This stands for a model that the user will name."""
