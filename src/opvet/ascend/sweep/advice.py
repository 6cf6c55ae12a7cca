"""Ask for what only the user can know about an operator, and show how to state it in opvet.toml."""

from collections.abc import Iterator, Mapping, Sequence

from opvet.ascend.host import Definition
from opvet.ascend.runtime import Runtime
from opvet.ascend.sweep.forms import Form, OperatorSettings
from opvet.ascend.sweep.guessing import Guess
from opvet.findings import Finding

# A message names at most this many tiling keys.
_SHOWN_KEYS = 4


def unguessable(runtime: Runtime, name: str, guess: Guess) -> Finding:
    """Ask for a form, since none could be guessed."""
    definition = runtime.definition
    shapes = ", ".join(f'{each.name} = ["m", "n"]' for each in definition.inputs)
    needed = ", ".join(f"{x.name} = ..." for x in definition.attributes if x.default is None)
    lines = [
        f"Valid shapes for {name} could not be guessed. {_obstacle(runtime, guess)}",
        "  State them in opvet.toml, with names for the axes that may vary:",
        f"    [[kernel.{name}.forms]]",
        f"    shapes = {{ {shapes} }}",
        *([f"    attributes = {{ {needed} }}"] if needed else []),
        '    # Sizes may be 4 or "2 * n". Indices need a range: ranges = { index = [0, "m - 1"] }',
    ]
    return Finding("unchecked", "\n".join(lines))


def unstated(
    definition: Definition, name: str, settings: OperatorSettings, forms: Sequence[Form]
) -> Iterator[Finding]:
    """Ask whether the kernel is meant to update an input, or to leave an output unwritten."""

    def asking(habit: str, key: str, names: set[str]) -> Finding:
        message = (
            f"The kernel {habit} {', '.join(sorted(names))}. If it is meant to, say so in "
            f"opvet.toml:\n    [kernel.{name}]\n    {key} = {sorted(names)}"
        )
        return Finding("unchecked", message)

    updated = {each for form in forms for each in form.updated} - set(settings.inplace)
    if updated and definition.outputs:
        yield asking("writes to the input", "inplace", updated)
    # An absent input or a flag may switch an output off, so such a form alone proves nothing.
    unused = set(forms[0].unused).intersection(*(form.unused for form in forms))
    for form in forms:
        has_flag = any(isinstance(value, bool) for value in form.attributes.values())
        if not has_flag and all(each.name in form.shapes for each in definition.inputs):
            unused |= form.unused
    required = {each.name for each in definition.outputs if each.presence != "optional"}
    if unused := unused & required - set(settings.unused):
        yield asking("never writes the output", "unused", unused)


def unswept(name: str, keys: Mapping[int, Form]) -> Finding:
    """Ask for a form with which the kernel's code for each of these keys can run."""
    lines = [
        "The tiling chooses keys that were not swept, so a part of the kernel is untested.",
        *(f"  It chooses key {key} for {form}." for key, form in list(keys.items())[:_SHOWN_KEYS]),
        "  Those calls may not be valid, or they may be too large for the model. State the valid",
        f"  ones under [[kernel.{name}.forms]] in opvet.toml.",
    ]
    return Finding("unchecked", "\n".join(lines))


def values_unchecked(keys: Sequence[int]) -> Finding:
    """Ask for a reference, since nothing else could judge the values at these keys."""
    listed = ", ".join(map(str, keys[:_SHOWN_KEYS]))
    message = (
        "The kernel keeps the hardware's rules and writes its outputs, but their values were not "
        f"checked at tiling key {listed}.\n"
        '  Name a reference with --ref, or give --ref "" if the rules are all that you want.'
    )
    return Finding("unchecked", message)


def _obstacle(runtime: Runtime, guess: Guess) -> str:
    if not guess.failed:
        # The second refusal is of matrices, which most operators take.
        return f"The host code refused all that were tried: {guess.refusals[:2][-1].reason}"
    first = guess.failed[0]
    finding = next(iter(first.findings), Finding("unchecked", "The kernel changes nothing."))
    finding = runtime.described(finding, first.plan) if first.plan else finding
    return f"Those that the host code takes fail, as here:\n{finding.message}"
