"""What only the user can say about an operator, and how they would say it in opvet.toml."""

from collections.abc import Iterator, Sequence

from opvet.ascend.host import Definition
from opvet.ascend.runtime import Runtime
from opvet.ascend.sweep.forms import Form, OperatorSettings
from opvet.ascend.sweep.guessing import Guess
from opvet.findings import Finding


def unguessable(runtime: Runtime, name: str, guess: Guess) -> Finding:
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
    """A kernel may mean to update an input, or to skip an output. It may also be wrong to."""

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


def _obstacle(runtime: Runtime, guess: Guess) -> str:
    if not guess.failed:
        # The second refusal is of matrices, which most operators take.
        return f"The host code refused all that were tried: {guess.refusals[:2][-1].reason}"
    first = guess.failed[0]
    finding = next(iter(first.findings), Finding("unchecked", "The kernel changes nothing."))
    finding = runtime.described(finding, first.plan) if first.plan else finding
    return f"Those that the host code takes fail, as here:\n{finding.message}"
