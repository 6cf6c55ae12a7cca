"""From a user's call to the recipe by which a saved case makes it again."""

from collections.abc import Callable, Sequence
from typing import Any

from opvet.frameworks.call import Arguments, Call
from opvet.sweep.saved import Code, Recipe
from opvet.sweep.source import Unwritable, Writer, identifier, package_of


def recipe_for(
    fn: Callable[..., Any],
    ref: Callable[..., Any] | None,
    arguments: Arguments,
    call: Call,
    kept: Sequence[str] | None,
) -> Recipe:
    marks = [object() for _ in call.inputs]
    names = [identifier(call.label(index).name) for index in range(len(marks))]
    given = {id(mark): name for mark, name in zip(marks, names, strict=True)}
    codes, folders, text = [], [], ""
    for quoting in (False, True):
        writer = Writer(quoting=quoting)
        writer.bind("operator", fn)
        if ref and not quoting:
            writer.bind("reference", ref)
        texts = []
        for position, argument in enumerate(arguments.rebuilt(marks)):
            try:
                texts.append(writer.expression(argument, given))
            except Unwritable:
                texts.append("...")
                writer.missing.append(f"argument {position}")
        codes.append(Code(writer.text, writer.missing))
        folders, text = folders or writer.folders, text or ", ".join(texts)
    template = call.templates[0]
    device = (
        str(getattr(template, "device", "cpu")) if package_of(call.framework) == "torch" else "cpu"
    )
    return Recipe(
        package_of(call.framework),
        text,
        names,
        codes[0],
        codes[1],
        folders,
        device,
        None if kept is None else list(kept),
    )
