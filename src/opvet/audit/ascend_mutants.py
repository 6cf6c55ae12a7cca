"""List the mutants that the Ascend model can make of a run, and give advice on survivors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opvet.ascend.messages import place_in
from opvet.ascend.running import failed_commands
from opvet.audit.changes import IN_FURTHER_OUTPUTS, IN_VALUES
from opvet.toolchain.events import Event
from opvet.toolchain.gtest import CaseRun

# Allocations do not say which output is the main one, so this many count as that.
_OUTPUTS = 3
_FLOATING = ("half", "bfloat16_t", "float", "double")

# This maps the model's name for a mutant to its name in reports and its description.
_AT_CALL = {
    "instruction": ("wrong-instruction", "a wrong instruction in place of {}"),
    "operands": ("swapped-operands", "swapped operands of {}"),
    "rounding": ("wrong-rounding", "a wrong rounding mode in {}"),
    "copy": ("missing-copy", "a missing {}"),
    "offset": ("wrong-offset", "a source offset that is one element out in {}"),
    "start": ("ignored-offset", "a source offset that is ignored by {}"),
    "tile": ("skipped-tile", "one tile skipped by {}"),
    "remainder": ("dropped-remainder", "a length rounded down to 32 bytes by {}"),
}
BY_VALUES_ALONE = ("instruction", "operands", "rounding")
"""Only other values could show these mutants, and no other length or offset."""

_IF_UNCHANGED = {
    "remainder": "Its lengths divide evenly. Add one that is no multiple of 32 bytes.",
    "lower-precision": "The test's values are exact in a narrower type. Use random ones.",
    "rounding": "No value in the test needs this rounding. Use random ones.",
}
_TOO_LOOSE = "The tolerance accepts it. Tighten it to a few roundings of the type."
_IF_CHANGED = {
    "nan": "The comparison lets NaN through. Write it as `diff <= bound`, which NaN fails.",
    "scaled": _TOO_LOOSE,
    "lower-precision": _TOO_LOOSE,
    "rounding": "The tolerance accepts one unit in the last place. Compare this result exactly.",
    **dict.fromkeys(
        ("first-element", "one-element", "last-element"),
        "The comparison lets a few wrong elements through. Require all of them.",
    ),
}


@dataclass(frozen=True)
class KernelMutant:
    kind: str
    words: str
    numbers: tuple[int, ...]

    @property
    def setting(self) -> str:
        numbers = ",".join(f"{number:x}" for number in self.numbers)
        if change := IN_VALUES.get(self.kind):
            return f"change:{numbers} {change.setting}"
        return f"{self.kind}:{numbers}"


def mutants_in(events: Sequence[Event]) -> dict[str, KernelMutant]:
    """Return the mutants by name. The instantiations of one template line make one mutant."""
    mutants: dict[str, KernelMutant] = {}
    for name, mutant in (*_in_outputs(events), *_at_calls(events)):
        numbers = mutants[name].numbers if name in mutants else ()
        mutants[name] = replace(mutant, numbers=tuple({*numbers, *mutant.numbers}))
    return mutants


def advice(
    mutant: KernelMutant, baseline: Sequence[Event], blind: CaseRun | None, changed: bool
) -> str:
    if blind:
        ignored = failed_commands(blind)
        if ignored:
            return f"The test ignores the failure of `{ignored[-1]}`. Assert that it returns 0."
        if any(event.name == "to host" for event in baseline):
            return "The sample ends with status 0 whatever its output. `opvet kernel` says why."
        return "The test checks no output. `opvet kernel` says why, and its --fix may repair that."
    if not changed:
        general = "Its inputs are too regular. Use random values of both signs, unlike each other."
        return f"Only this test's data hides it. {_IF_UNCHANGED.get(mutant.kind, general)}"
    reads = {event.fields[0]: event.fields[1:] for event in baseline if event.name == "read"}
    for serial, name, _, written, size, _ in (x.fields for x in baseline if x.name == "output"):
        count, first = (int(each) // int(size) for each in reads.get(serial, (0, 0)))
        if mutant.kind in (*IN_VALUES, "input") and int(serial) not in mutant.numbers:
            continue
        if count < (total := int(written) // int(size)):
            amounts = {0: "No element of {} is", 1: f"Only element {first} of {{}} is"}
            amount = amounts.get(count, f"Only {count:,} of the {total:,} elements of {{}} are")
            return f"{amount.format(name)} read. Compare them all."
    return _IF_CHANGED.get(
        mutant.kind, "The tolerance accepts it. Tighten it, or use larger values."
    )


def _in_outputs(events: Sequence[Event]) -> Iterator[tuple[str, KernelMutant]]:
    outputs = {event.fields[0]: event.fields[1:] for event in events if event.name == "output"}
    for count, (serial, (name, dtype, written, size, has_input)) in enumerate(outputs.items()):
        elements, numbers = int(written) // int(size), (int(serial),)
        for kind in IN_VALUES if count < _OUTPUTS else IN_FURTHER_OUTPUTS:
            # Many kernels take only whole blocks, so `dropped-remainder` is what asks for a tail.
            change = IN_VALUES[kind]
            changed = range(elements)[change.places(elements)]
            is_idle = not changed or (change.operation == "roll" and len(changed) == 1)
            if not (is_idle or (change.needs_floats and dtype not in _FLOATING)):
                yield f"{kind}[{name}]", KernelMutant(kind, f"{change.words} in {name}", numbers)
        if has_input and count < _OUTPUTS:
            words = f"an input copied through to {name}"
            yield f"copied-input[{name}]", KernelMutant("input", words, numbers)


def _at_calls(events: Sequence[Event]) -> Iterator[tuple[str, KernelMutant]]:
    found = []
    for event in events:
        if event.name == "site":
            kind, api, number, _ = event.fields
            (title, words), line = _AT_CALL[kind], place_in(event.raw[3]) or "an unknown line"
            mutant = KernelMutant(kind, words.format(f"{api} at {line}"), (int(number),))
            found.append((f"{title}[{api} {Path(str(line)).name}]", mutant))
        elif event.name == "core":
            mutant = KernelMutant("core", "a skipped core", (int(event.fields[0]),))
            found.append(("skipped-core", mutant))
    yield from sorted(found, key=lambda each: each[0])
