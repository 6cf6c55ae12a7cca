"""From a user's call to the recipe by which a saved case makes it again."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opvet.frameworks.call import Arguments, Call
from opvet.repro.case import CallSource, Code
from opvet.repro.source import Unwritable, Writer, identifier, package_of

_SCRIPTS_OWN = (
    *("np", "torch", "paddle", "jax", "run", "out", "ends", "backward", "cotangents", "second"),
    *("grads", "got", "expected", "results", "stale", "freed", "zip", "print", "range", "tuple"),
    *("sources", "list", "str", "types"),
)


def source_of_call(
    fn: Callable[..., Any],
    ref: Callable[..., Any] | None,
    arguments: Arguments,
    call: Call,
    kept: Sequence[str] | None,
) -> CallSource:
    live, standalone = Writer(quoting=False), Writer(quoting=True)
    for writer in (live, standalone):
        writer.bind("operator", fn)
    if ref:
        live.bind("reference", ref)
    names: list[str] = []
    for index in range(len(call.inputs)):
        name = identifier(call.label(index).name)
        while name in {*_SCRIPTS_OWN, *names, *live.names, *standalone.names}:
            name += "_"
        names.append(name)
    marks = [object() for _ in names]
    given = {id(mark): name for mark, name in zip(marks, names, strict=True)}
    texts = [_arguments_text(each, arguments.rebuilt(marks), given) for each in (live, standalone)]
    codes = [
        Code(each.text, each.missing, text)
        for each, text in zip((live, standalone), texts, strict=True)
    ]
    package = package_of(call.framework)
    device = str(call.templates[0].device) if package == "torch" else "cpu"
    outputs = None if kept is None else list(kept)
    return CallSource(package, names, codes[0], codes[1], live.folders, device, outputs)


def _arguments_text(writer: Writer, args: Sequence[Any], given: Mapping[int, str]) -> str:
    texts = []
    for position, argument in enumerate(args):
        try:
            texts.append(writer.expression(argument, given))
        except Unwritable:
            texts.append("...")
            writer.missing.append(f"argument {position}")
    return ", ".join(texts)
