"""The mutants that the Ascend model can make of one run, and what a survivor says of the test."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opvet.ascend.messages import place_in
from opvet.ascend.running import failed_commands
from opvet.toolchain.events import Event
from opvet.toolchain.gtest import CaseRun

# Outputs after these get one mutant each, which is enough to show one that is never compared.
_OUTPUTS = 3
_FLOATING = ("half", "bfloat16_t", "float", "double")

# By the model's name: the name in reports, and its description.
_IN_OUTPUT = {
    "zeros": ("zeros", "zeros in {}"),
    "input": ("copied-input", "an input copied through to {}"),
    "tail": ("dropped-tail", "a dropped tail in {}"),
    "element": ("one-element", "one wrong element in {}"),
    "scale": ("scaled", "a small scale error in {}"),
    "precision": ("lower-precision", "lower precision in {}"),
    "shift": ("shifted", "{} shifted by one element"),
    "nan": ("nan", "a NaN in {}"),
}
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
"""Mutants that no other length or offset would bring out."""

_IF_UNCHANGED = {
    "remainder": "Its lengths divide evenly. Add one that is no multiple of 32 bytes.",
    "precision": "The test's values are exact in bfloat16. Use random ones.",
    "rounding": "No value in the test needs this rounding. Use random ones.",
}
_TOO_LOOSE = "The tolerance accepts it. Tighten it to a few roundings of the type."
_IF_CHANGED = {
    "nan": "The comparison lets NaN through. Write it as `diff <= bound`, which NaN fails.",
    "scale": _TOO_LOOSE,
    "precision": _TOO_LOOSE,
    "rounding": "The tolerance accepts one unit in the last place. Compare this result exactly.",
    "element": "The comparison lets a few wrong elements through. Require all of them.",
}


@dataclass(frozen=True)
class KernelMutant:
    kind: str
    words: str
    numbers: tuple[int, ...]

    @property
    def setting(self) -> str:
        return f"{self.kind}:{','.join(f'{number:x}' for number in self.numbers)}"


def mutants_in(events: Sequence[Event]) -> dict[str, KernelMutant]:
    """The mutants by name. The instantiations of one template line make one mutant."""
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
        return "The test checks no output. Fill the inputs, and compare every output element."
    if not changed:
        general = "Its inputs are too regular. Use random values of both signs, unlike each other."
        return f"Only this test's data hides it. {_IF_UNCHANGED.get(mutant.kind, general)}"
    reads = {event.fields[0]: event.fields[1:] for event in baseline if event.name == "read"}
    for serial, name, _, written, size, _ in (x.fields for x in baseline if x.name == "output"):
        count, first = (int(each) // int(size) for each in reads.get(serial, (0, 0)))
        if mutant.kind in _IN_OUTPUT and int(serial) not in mutant.numbers:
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
        applies = {
            "input": has_input,
            "shift": int(written) > int(size),
            "precision": dtype in _FLOATING and dtype != "bfloat16_t",
            **dict.fromkeys(("scale", "nan"), dtype in _FLOATING),
        }
        for kind, (title, words) in _IN_OUTPUT.items():
            if applies.get(kind, True) and (count < _OUTPUTS or kind == "element"):
                yield f"{title}[{name}]", KernelMutant(kind, words.format(name), (int(serial),))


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
