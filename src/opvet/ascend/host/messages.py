"""Turn the events of host code and its compiler's errors into findings."""

import re
from collections.abc import Sequence

from opvet.ascend.host.node import Refusal
from opvet.ascend.messages import build_verdict
from opvet.findings import Finding, Inconclusive, Place, Verdict
from opvet.toolchain.diagnostics import Diagnostic, first_errors, read_errors
from opvet.toolchain.events import Event, stack_text, user_places

_NAMESPACES = ("ge", "gert", "fe", "op", "ops", "Ops::Base", "platform_ascendc", "matmul_tiling")
_HEADERS = re.compile(r"(op_common|op_host|util|base|ge|opdev|aclnn|runtime|external)/")
# An operator's own structs share the namespace optiling with the toolkit's classes.
_OTHER_NAMES = re.compile(
    r"(OP|IMPL|GE|GELOG|GRAPH|REPORT|ASCENDC)_[A-Z_]+|optiling::(?!\w*(Info|TilingData)$)[A-Z]\w*"
)


def unsupported_calls(events: Sequence[Event]) -> list[Finding]:
    wording = "The host code needs {}, which opvet does not have."
    return [_unsupported(each, wording) for each in events if each.name == "unsupported"]


def assumed_answers(events: Sequence[Event]) -> list[Finding]:
    """Return a finding if the tiling used a library function whose real result is undocumented."""
    wording = "The tiling depends on {}, whose result is not documented."
    assumed = [each for each in events if each.name == "assumed"]
    return [_unsupported(each, wording) for each in assumed[:1]]


def free_choices(events: Sequence[Event]) -> list[Finding]:
    """Return a finding if opvet chose a tiling that the toolkit may choose differently.

    A kernel may rely on the toolkit's choice, so its failure then proves nothing.
    """
    wording = (
        "opvet chose {}, and the toolkit may choose otherwise. Either the kernel counts on the "
        "toolkit's choice, or it has a fault."
    )
    chosen = [each for each in events if each.name == "chose"]
    return [_unsupported(each, wording) for each in chosen[:1]]


def _unsupported(event: Event, wording: str) -> Finding:
    places = tuple(user_places(event.raw[1]))
    message = wording.format(event.fields[0]) + stack_text(places)
    return Finding("unsupported", message, places=places)


def logged_errors(events: Sequence[Event]) -> Refusal:
    logged = [event.fields for event in events if event.name == "logged"]
    places = tuple(Place(file, int(line)) for file, line, _ in logged)
    return Refusal("\n".join(text.strip() for _, _, text in logged), places)


def host_build_verdict(log: str) -> Verdict:
    """Return the verdict on a failed build, which is `Inconclusive` if it needs the toolkit."""
    errors = read_errors(log)
    if not (errors and (lacking := _lacking_on_the_host(errors[0]))):
        return build_verdict(log)
    at = errors[0].position
    places = (Place(at.file, at.line),) if at.file else ()
    return Inconclusive(Finding("unsupported", f"{lacking}\n{first_errors(log, 6)}", places=places))


def _lacking_on_the_host(error: Diagnostic) -> str:
    if "nlohmann::" in error.message:
        return "opvet has only a part of nlohmann::json. Install the library, or name it by -I."
    is_in_a_namespace = error.name.startswith(tuple(f"{each}::" for each in _NAMESPACES))
    if is_in_a_namespace or _HEADERS.match(error.name) or _OTHER_NAMES.fullmatch(error.name):
        return f"Not in opvet's model of the host, or misspelt: {error.name}."
    return ""
