"""Turn the model's events and the compiler's errors into findings."""

import re
from collections.abc import Sequence
from dataclasses import replace

from opvet.ascend.api import api
from opvet.findings import REMARKS, Finding, Inconclusive, Mismatch, Place, Verdict
from opvet.toolchain.diagnostics import Diagnostic, first_errors, read_errors
from opvet.toolchain.events import Event, user_places

UNFILLED = "unfilled"
"""The model's kind for a read of unwritten global memory, which may be the test's fault.
"""
NOT_REPEATABLE = "The test cannot be run twice, so there is no telling whether it checks anything."

_ADDRESS = re.compile(rb"\x01([^\x02]*)\x02")
# Ascend C's own names are capitalised, or reserved; its headers lie under these folders.
_LIKE_THE_API = re.compile(
    r"(?!\w*Tiling(Data)?$)[A-Z]\w*[a-z]\w*|(SoftMax|LayerNorm\w*|RmsNorm|TCube)Tiling|__\w+|\w+_t"
    r"|ASCEND\w+|REGIST\w+|TSCM|TOTAL_L\w+_SIZE|SYNC_AI[CV]\w*_FLAG|acl\w+|ACL_\w+"
    r"|(ge|gert|matmul|optiling|platform\w*)"
    r"|(kernel_|stub_|lib/|impl/|adv_api/|basic_api/|simt_api/|c_api/|exe_graph/|graph/|register/|tiling/"
    r"|platform/|log/|op_tiling|acl/|atvoss/|op_kernel/|ascendc/).*\.h"
)


def model_findings(events: Sequence[Event], name: str = "finding") -> list[Finding]:
    raw = [(event.fields[0], event.raw[1]) for event in events if event.name == name]
    return list(dict.fromkeys(_model_finding(kind, text) for kind, text in raw))


def faults_and_remarks(events: Sequence[Event]) -> tuple[list[Finding], list[Finding]]:
    """Return the rules that the model saw broken, and apart from them its notes."""
    reported = model_findings(events)
    faults = [each for each in reported if each.kind not in REMARKS]
    return faults, [each for each in reported if each.kind in REMARKS]


def _model_finding(kind: str, text: bytes) -> Finding:
    """Make a finding, with a file and line in place of each code address in the model's text."""

    def line(address: re.Match[bytes]) -> bytes:
        return str(place_in(address[0]) or "an unknown line").encode(errors="replace")

    places = tuple(filter(None, [place_in(text)]))
    return Finding(kind, _ADDRESS.sub(line, text).decode(errors="replace"), places=places)


def place_in(text: bytes) -> Place | None:
    """Return the source line of the first code address in a text from the model."""
    address = _ADDRESS.search(text)
    return next(iter(user_places(address[1])), None) if address else None


def verdict_of(findings: Sequence[Finding]) -> Verdict:
    """Return `Inconclusive` if the model or the test is to blame, and otherwise `Mismatch`."""
    kinds = {finding.kind for finding in findings}
    blameless = "unsupported" in kinds or (
        "unchecked" in kinds and kinds <= {"unchecked", UNFILLED}
    )
    named = [replace(x, kind="uninitialized") if x.kind == UNFILLED else x for x in findings]
    return Inconclusive(*named) if blameless else Mismatch(*named)


def build_verdict(log: str) -> Verdict:
    """Return the verdict on a failed build, which is `Inconclusive` if the model lacks a name."""
    errors = read_errors(log)
    places = tuple(Place(x.position.file, x.position.line) for x in errors[:1] if x.position.file)
    if errors and (lacking := _lacking_in_the_model(errors)):
        message = f"{lacking}\n{first_errors(log, 6)}"
        return Inconclusive(Finding("unsupported", message, places=places))
    message = first_errors(log)
    if errors and re.match(r"(ORIG_)?DTYPE_", errors[0].name):
        message += f"\n  Define it, as in -D {errors[0].name}=float."
    elif any(error.lacks == "symbol" for error in errors):
        message += "\n  Name the file that defines it on the command line, after the test."
    return Mismatch(Finding("compile-error", message, places=places))


def _lacking_in_the_model(errors: Sequence[Diagnostic]) -> str:
    """Return a message if the first error is for something that the vendor's headers have."""
    first, function = errors[0], errors[0].name.rpartition("::")[2]
    if _name_of_the_api(first):
        names = list(dict.fromkeys(filter(None, map(_name_of_the_api, errors))))
        return (
            f"Not in opvet's model of Ascend C, or misspelt: {', '.join(names[:6])}. "
            "`opvet kernel --api` lists the model."
        )
    if first.lacks == "overload" and any(function in names for names in api().values()):
        return f"opvet's model has no such form of {function}; is the call right?"
    return ""


def _name_of_the_api(error: Diagnostic) -> str:
    scope, _, name = error.name.rpartition("::")
    unknown = error.lacks in ("name", "header") and scope.partition("::")[0] in ("", "AscendC")
    return name if unknown and _LIKE_THE_API.fullmatch(name) else ""
