"""Try a backward pass in a fork before it first leaves something out.

Paddle gives a backward kernel a null pointer for each gradient that is not needed, and may do so
for the cotangent of an unused result. A kernel that does not check for that ends the process, and
the user would get no verdict.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from opvet.findings import Mismatch
from opvet.frameworks.protocol import Tensor
from opvet.process.supervisor import crash_in_fork

# A fork takes longer than a small check does, so each omission is tried once in a process.
_survived: set[str] = set()


def frozen_inputs(nodes: Iterable[Any]) -> set[str]:
    """Describe each input of a graph's operators that needs no gradient."""
    found = set()
    for node in filter(_is_native, nodes):
        sources = node.next_functions
        frozen = [str(at) for at, source in enumerate(sources) if not source]
        if frozen and any(sources):  # A leaf has no source at all.
            found.add(f"no gradient is needed for input {', '.join(frozen)} of {_operator(node)}")
    return found


def unused_results(outputs: Iterable[Tensor]) -> set[str]:
    """Describe the operators that made some outputs which get no cotangent."""
    nodes = filter(_is_native, (output.grad_fn for output in outputs))
    return {f"a result of {_operator(node)} is unused" for node in nodes}


def require_survival(backward: Callable[[], object], omissions: set[str]) -> None:
    """Raise if a fork dies of `backward`. No fork is made if these omissions are known to work."""
    __tracebackhide__ = True
    if not (untried := sorted(omissions - _survived)):
        return
    if crash := crash_in_fork(backward):
        message = (
            f"The backward pass ends the process ({crash.cause}) when {' and '.join(untried)}.\n"
            "  Paddle passes a null pointer for what is left out. Does the kernel check for that?"
        )
        raise Mismatch(replace(crash, message=message))
    _survived.update(untried)


def _is_native(node: Any) -> bool:
    """A `PyLayer` is written in Python, so it gets None in place of a null pointer."""
    return bool(node) and "PyLayer" not in node.name()


def _operator(node: Any) -> str:
    return str(node.name()).removesuffix("GradNode")
