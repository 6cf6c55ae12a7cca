"""Assert that the kernel writes an output. This last resort needs no expected values."""

from collections.abc import Iterator

from opvet.ascend.chips import BLOCK_BYTES
from opvet.repair.evidence import HEADER, IDLE, Evidence, Repair, shipping
from opvet.repair.reference import OperatorParts

# This is the size of expected::Marks::kMark.
_MARK_BYTES = 4


def marked_outputs(evidence: Evidence, operator: OperatorParts) -> Iterator[Repair]:
    """Yield that repair if the kernel touches no tensor. If it reads, its data may explain it."""
    launches = evidence.trace.launches
    if any(each.result_types or any(x.read_as for x in each.tensors) for each in launches):
        return
    if not operator.definition:
        return
    launch, definition = launches[0], operator.definition
    pairs = zip(definition.outputs, launch.arguments[len(definition.inputs) :], strict=False)
    outputs = [y for x, y in pairs if y and x.presence == "required" and y.size >= _MARK_BYTES]
    outputs = [each for each in outputs if not each.is_filled]
    # A test of empty tensors still allocates up to one block for each.
    if outputs and any(each.size > BLOCK_BYTES for each in launch.tensors):
        site, spelt = evidence.launch_site(launch)
        evidence.require_work(site)
        marks = f"expected::Marks marks({{{', '.join(spelt[x.position] for x in outputs)}}});"
        edits = site.surrounded([marks], ["EXPECT_TRUE(marks.Overwritten());"])
        yield Repair(
            (*edits, *shipping(site.file, HEADER)),
            "asserts that the kernel writes an output",
            f"{IDLE} The patch checks only that, so run --fix again once it does.",
            checks_values=False,
        )
