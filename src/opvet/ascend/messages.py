"""Findings from what the model reports, and from what the compiler says."""

import re
from collections.abc import Sequence

from opvet.ascend.api import api_names
from opvet.files import shown
from opvet.findings import Finding, Inconclusive, Mismatch, Verdict
from opvet.toolchain.build import first_errors
from opvet.toolchain.events import Event, user_places

UNFILLED = "unfilled"
"""The model's word for global memory that nobody wrote, which may be the test's fault alone."""

_UNKNOWN_NAME = re.compile(
    # clang
    r"undeclared identifier '(?P<a>\w+)'|(?:unknown type name|no template named) '(?P<b>\w+)'"
    r"|no (?:member|type|template) named '(?P<c>\w+)' in (?:namespace )?'AscendC"
    r"|'(?P<d>[^']+)' file not found"
    # g++
    r"|'(?P<e>[\w:]+)' (?:was not declared|has not been declared|does not name a)"
    r"|no arguments to '(?P<f>\w+)' that depend"
    r"|'(?P<g>\w+)' (?:is not a member of|in namespace) 'AscendC"
    r"|AscendC::[^']*' (?:\{[^}]*\} )?has no member named '(?P<h>\w+)'"
    r"|error: (?P<i>\S+): No such file"
)
_NO_OVERLOAD = re.compile(r"no matching (?:member )?function for call to '(?:[\w:<>, ]+::)?(\w+)")
# Ascend C's own names are capitalised, or reserved; its headers lie under these folders.
_LIKE_THE_API = re.compile(
    r"(?!\w*Tiling(Data)?$)[A-Z]\w*[a-z]\w*|SoftMaxTiling|TCubeTiling|__\w+|\w+_t|ASCEND\w+|REGIST\w+|(ge|gert|matmul|optiling|platform\w*)"
    r"|(kernel_|lib/|impl/|adv_api/|basic_api/|simt_api/|exe_graph/|graph/|register/|tiling/"
    r"|platform/|log/|op_tiling|acl/|atvoss/|op_kernel/|ascendc/).*\.h"
)


def model_findings(events: Sequence[Event]) -> list[Finding]:
    raw = [(event.fields[0], event.raw[1]) for event in events if event.name == "finding"]
    return list(dict.fromkeys(Finding(kind, with_lines(text)) for kind, text in raw))


def with_lines(text: bytes) -> str:
    def line(address: re.Match[bytes]) -> bytes:
        places = user_places(address[1])
        return str(places[0] if places else "an unknown line").encode(errors="replace")

    return re.sub(rb"\x01([^\x02]*)\x02", line, text).decode(errors="replace")


def verdict_of(findings: Sequence[Finding]) -> Verdict:
    """Something that the model lacks, or that the test leaves undone, is no fault of the kernel."""
    kinds = {finding.kind for finding in findings}
    blameless = "unsupported" in kinds or (
        "unchecked" in kinds and kinds <= {"unchecked", UNFILLED}
    )
    named = [
        Finding("uninitialized", each.message) if each.kind == UNFILLED else each
        for each in findings
    ]
    return Inconclusive(*named) if blameless else Mismatch(*named)


def build_verdict(log: str) -> Verdict:
    return verdict_of([_build_finding(log)])


def _build_finding(log: str) -> Finding:
    """`unsupported` if the first error is a name that the vendor's headers would have had."""
    log = re.sub(r"(?m)^/[^:\n]+(?=:\d)", lambda path: shown(path[0]), log)
    errors = [line for line in log.splitlines() if re.search(r"\berror\b", line)]
    unknown = [_unknown_name(line) for line in errors]
    said = first_errors(log)
    if unknown and re.match(r"(ORIG_)?DTYPE_", unknown[0]):
        return Finding("compile-error", f"{said}\n  Define it, as in -D {unknown[0]}=float.")
    if unknown and _LIKE_THE_API.fullmatch(unknown[0]):
        names = dict.fromkeys(name for name in unknown if _LIKE_THE_API.fullmatch(name))
        return Finding(
            "unsupported",
            f"Not in opvet's model of Ascend C, or misspelt: {', '.join(list(names)[:6])}. "
            f"`opvet kernel --api` lists the model.\n{first_errors(log, 3)}",
        )
    form = _NO_OVERLOAD.search(errors[0]) if errors else None
    if form and form[1] in api_names():
        said = f"opvet's model has no such form of {form[1]}; is the call right?\n{said}"
        return Finding("unsupported", said)
    if errors and re.search(r"(invalid operands|no match for 'operator).*LocalTensor", errors[0]):
        return Finding("unsupported", f"opvet's model has no operators on whole tensors.\n{said}")
    if "undefined" in log:
        said += "\n  Name the file that defines it on the command line, after the test."
    return Finding("compile-error", said)


def _unknown_name(line: str) -> str:
    match = _UNKNOWN_NAME.search(line)
    return match[match.lastgroup or 0].rpartition("::")[2] if match else ""
