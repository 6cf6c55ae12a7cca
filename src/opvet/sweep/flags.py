"""Flip the call's flags, since an example shows only one side of each."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from opvet.call.arguments import Arguments, Key
from opvet.findings import Inconclusive
from opvet.sweep.binding import SweepConfig
from opvet.sweep.probe import roughly_equal
from opvet.sweep.subject import NO_ANSWER, OpUnderTest
from opvet.sweep.values import are_finite

# The example, new values, and a longer axis or two.
_BUDGET = 4


def flipped(
    given: Arguments,
    usual: OpUnderTest,
    bind: Callable[[Arguments], SweepConfig],
    varied: Collection[Key],
) -> Iterator[tuple[SweepConfig, str]]:
    """A short sweep with its title for each flag that the user has not `varied`."""
    for slot, (name, value) in enumerate(zip(given.names, given.values, strict=True)):
        if usual.reference and isinstance(value, bool) and not {slot, name} & {*varied}:
            config = bind(given.with_values({slot: not value}).with_parameters())
            if _is_defined(config.subject, usual):
                brief = replace(config, budget=_BUDGET, compiled=None, is_asked_for=False)
                yield brief, f"{name}={not value}"


def _is_defined(subject: OpUnderTest, usual: OpUnderTest) -> bool:
    """Whether the reference heeds the flag, and not at random, and the operator takes it."""
    inputs = subject.call.inputs
    with subject.call.isolated(gradients=False), suppress(Inconclusive, *NO_ANSWER):
        wanted = subject.expect(inputs)
        heeds = not roughly_equal(wanted, usual.expect(inputs))
        if (
            heeds
            and are_finite([*wanted.values()])
            and roughly_equal(wanted, subject.expect(inputs))
        ):
            outputs = subject.run_on(tensors := subject.call.tensors({}))
            # With the other side of a flag such as `training`, it may rightly write to its inputs.
            after = map(subject.call.framework.to_numpy, tensors)
            kept = [old.tobytes() == new.tobytes() for old, new in zip(inputs, after, strict=True)]
            unwritten = all(same or at in subject.writable for at, same in enumerate(kept))
            return unwritten and outputs.keys() == wanted.keys()
    return False
