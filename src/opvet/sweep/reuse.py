"""Call one compiled function with each value of the attributes in turn, as a program does.

The compiled sweep compiles afresh for each, so it cannot see a value that was baked in, or what a
compiler does once it has made a number that changes into a variable.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from opvet.call.arguments import Arguments, tensors_in
from opvet.findings import Finding
from opvet.frameworks.protocol import Tensor
from opvet.sweep.binding import subject_for
from opvet.sweep.subject import NO_ANSWER
from opvet.sweep.ways import disagreement

# PyTorch compiles one function so many times, and then runs it eagerly.
_MOST_VALUES = 8


def reused_program(examples: Sequence[tuple[str, Arguments]]) -> Finding | None:
    """A finding if the program ever differs from the eager operator. The example comes first."""
    first = examples[0][1]
    fn, framework = first.fn, first.framework
    program = framework.compiled(lambda given: fn(*given[0], **given[1]), any_values=True)
    for title, arguments in examples[:_MOST_VALUES]:

        def run(tensors: Sequence[Tensor], arguments: Arguments = arguments) -> dict[str, Tensor]:
            with arguments.holding(tensors):
                given: list[Any] = list(arguments.split(arguments.rebuilt(tensors)))
                return tensors_in(program(given), framework)

        eager = subject_for(arguments, None)
        inputs, how = eager.call.inputs, f"Compiled once and then called with {title}"
        # An attribute that cannot be traced is refused, and has had its own sweep.
        with eager.call.isolated(gradients=False), suppress(*NO_ANSWER):
            got, wanted = eager.through(run).run(inputs), eager.run(inputs)
            found = disagreement(eager, how, got, wanted, [array.dtype for array in inputs])
            if found and title:
                return found
    return None
