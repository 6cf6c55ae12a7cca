"""Call one compiled function with each value of the attributes in turn, as a program does.

The compiled sweep compiles afresh for each value. So it cannot see a value that was baked into the
program, or a fault in the program that a compiler makes once it treats that value as a variable.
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

# PyTorch compiles one function at most this many times, and then runs it eagerly.
_MOST_VALUES = 8


def reused_program(examples: Sequence[tuple[str, Arguments]]) -> Finding | None:
    """Return a finding if the compiled function ever differs from the eager one.

    The first of `examples` is the user's own.
    """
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
        # An attribute that cannot be traced raises here. Its own sweep has already checked it.
        with eager.call.isolated(gradients=False), suppress(*NO_ANSWER):
            got, wanted = eager.through(run).run(inputs), eager.run(inputs)
            found = disagreement(eager, how, got, wanted, [array.dtype for array in inputs])
            if found and title:
                return found
    return None
