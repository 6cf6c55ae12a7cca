"""Write a user's call down for a saved case, and make it again if its code can be trusted."""

import linecache
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from opvet.call.arguments import Arguments
from opvet.call.call import Call
from opvet.call.reference import Reference, TensorReference, reference_for
from opvet.compare.precision import Array
from opvet.findings import UsageError
from opvet.frameworks import owner_of, values_of
from opvet.frameworks.layout import as_it_is
from opvet.frameworks.protocol import Tensor
from opvet.frameworks.spelling import PACKAGES, Spelling, package_of, spelling_of
from opvet.frameworks.triton import is_interpreter_asked_for
from opvet.repro.case import CallSource, Code, Input, SavedCase
from opvet.repro.script import SCRIPT_NAMES, printable
from opvet.repro.source import Unwritable, Writer, identifier

_REFERENCE, _ITS_FRAMEWORK, _CONVERTED = "reference", "reference_framework", "converted_parameter"


def source_of_call(
    arguments: Arguments, reference: Reference | None, call: Call, kept: Sequence[str] | None
) -> CallSource:
    # Modules are written as the sweep first met them, with their buffers in the sweep's dtype.
    fresh = arguments.with_values({}).with_parameters()
    with fresh.holding(arguments.tensors):
        # The code's own names are known only once it has been written, and inputs must avoid them.
        drafts = _writers(arguments, reference, _input_names(call, set()))
        taken = {name for it in drafts for name, meaning in it.names.items() if meaning != name}
        names = _input_names(call, taken)
        live, standalone = _writers(arguments, reference, names) if call.parameters else drafts
        codes = _code(live, arguments, names), _code(standalone, arguments, names)
    package = package_of(call.framework)
    device = spelling_of(package).device_of(call.templates[0])
    outputs = None if kept is None else list(kept)
    return CallSource(package, names, *codes, live.folders, device, outputs)


def source_without_operator(arguments: Arguments, *, has_reference: bool) -> CallSource:
    """Write down only the arguments. A replay must then be told what to run."""
    call, writer = arguments.bind(), Writer({}, quoting=False)
    names, package = _input_names(call, {"operator", _REFERENCE}), package_of(call.framework)
    writer.missing += ["operator", _REFERENCE] if has_reference else ["operator"]
    code = _code(writer, arguments, names)
    device = spelling_of(package).device_of(call.templates[0])
    script = Code(
        f"{code.text}\noperator = ...  # Fill it in.".lstrip(), code.missing, code.arguments
    )
    return CallSource(package, names, code, script, writer.folders, device)


def _input_names(call: Call, taken: set[str]) -> list[str]:
    names: list[str] = []
    for index in range(len(call.inputs)):
        name = identifier(call.label(index).name)
        while name in {*SCRIPT_NAMES, *taken, *names}:
            name += "_"
        names.append(name)
    return names


def _writers(
    arguments: Arguments, reference: Reference | None, names: Sequence[str]
) -> tuple[Writer, Writer]:
    """Write the live code and the standalone code.

    The operator's parameters go by their `names`.
    """
    held = {
        id(tensors[at]): names[at]
        for tensors in (arguments.originals, arguments.tensors)
        for at in arguments.parameters
    }
    live = Writer(_counterparts(reference, held) | held, quoting=False)
    standalone = Writer(held, quoting=True)
    for writer in (live, standalone):
        writer.bind("operator", arguments.fn)
    if reference:
        count = len(live.missing)
        live.bind(_REFERENCE, reference.fn)
        live.missing[count:] = [_REFERENCE] if live.missing[count:] else []
    if isinstance(reference, TensorReference):
        live.bind(_ITS_FRAMEWORK, sys.modules[package_of(reference.framework)])
    return live, standalone


def _counterparts(reference: Reference | None, held: Mapping[int, str]) -> dict[int, str]:
    """Return the source of each parameter of the reference that takes the operator's values."""
    if not isinstance(reference, TensorReference):
        return {}
    package, texts = package_of(reference.framework), {}
    for key, counterpart in reference.counterparts.items():
        if name := held.get(id(counterpart.source)):
            converted = f"{_CONVERTED}({name}, {package!r}, {counterpart.transposed})"
            texts[key] = converted if reference.is_foreign or counterpart.transposed else name
    return texts


def _code(writer: Writer, arguments: Arguments, names: Sequence[str]) -> Code:
    marks = [object() for _ in names]
    spelling, given = spelling_of(package_of(arguments.framework)), {}
    texts = []
    for slot, value in enumerate(arguments.rebuilt(marks)):
        key = arguments.names[slot] if slot >= arguments.positional_count else None
        try:
            for at in (at for at, position in enumerate(arguments.positions) if position == slot):
                like = arguments.tensors[at]
                given[id(marks[at])] = spelling.dressed(names[at], like, writer.expression)
            text = writer.expression(value, given)
        except Unwritable:
            text = "..."
            writer.missing.append(f"argument {key or slot}")
        if key is not None:
            text = f"{key}={text}" if key == identifier(key) else f"**{{{key!r}: {text}}}"
        texts.append(text)
    return Code(writer.text, list(dict.fromkeys(writer.missing)), ", ".join(texts))


def needed_options(source: CallSource) -> list[str]:
    """Return the options by which a replay is told what the case could not record."""
    kinds = {name == _REFERENCE for name in source.live.missing}
    return ["--reference" if is_reference else "--operator" for is_reference in sorted(kinds)]


def replay_lines(saved: SavedCase) -> tuple[list[str], Path | None]:
    """Save a case. Return the lines that end its finding, and its file if it has got one."""
    try:
        path = saved.write(None)
    except (OSError, UsageError) as error:
        return [f"  the case could not be saved: {error}"], None
    setting = "TRITON_INTERPRET=1 " if is_interpreter_asked_for() else ""
    lines = [f"  replay: {setting}opvet replay {shlex.quote(str(path))}"]
    source = saved.record.recipe
    if source and (missing := ", ".join(source.live.missing)):
        lines[-1] += "".join(f" {option} MODULE:NAME" for option in needed_options(source))
        advice = "so give an importable function or module as MODULE:NAME"
        lines.append(f"  the case could not record {missing}, {advice}")
    return lines, path


def require_trust(saved: SavedCase) -> None:
    source = saved.source
    if not saved.is_trusted:
        code = f"{source.live.text}\noperator({source.live.arguments})"
        where = "".join(f"\nwith modules imported from {folder}" for folder in source.folders)
        raise UsageError(
            "This case was saved elsewhere, and a replay would run this code of its own:\n\n"
            + printable(f"{code}\n{where}")
            + "\nPass --trust to run it, or --script to print its script only."
        )


def restored(saved: SavedCase, operator: str, reference: str) -> tuple[Arguments, Reference | None]:
    """Return the call and its reference, or those named in their place.

    This runs the case's code.
    """
    header = saved.record
    arguments, _, scope = _made_again(saved, operator, reference)
    if header.schema > 1:  # Before that, a module's parameters were no inputs.
        arguments = arguments.with_parameters(exact=_REFERENCE not in scope)
        _require_same_parameters(arguments, header.inputs)
    if _ITS_FRAMEWORK in scope:
        return arguments, reference_for(arguments, None, (scope[_ITS_FRAMEWORK], scope[_REFERENCE]))
    return arguments, reference_for(arguments, scope.get(_REFERENCE), None)


def loaded(saved: SavedCase, operator: str, reference: str) -> tuple[Arguments, list[Tensor], Any]:
    """Return a module's call, the saved values of its tensors, and its reference or None."""
    arguments, tensors, scope = _made_again(saved, operator, reference)
    if any(form.is_parameter for form in saved.record.inputs):
        arguments = arguments.with_parameters()
        _require_same_parameters(arguments, saved.record.inputs)
    return arguments, tensors, scope.get(_REFERENCE)


def _made_again(
    saved: SavedCase, operator: str, reference: str
) -> tuple[Arguments, list[Tensor], dict[str, Any]]:
    source, header = saved.source, saved.record
    inputs = zip(source.names, saved.arrays, header.inputs, strict=True)
    tensors = {name: _tensor(source, array, form) for name, array, form in inputs}
    held = [name for name, it in zip(tensors, header.inputs, strict=True) if it.is_parameter]
    named = {"operator": operator, _REFERENCE: reference}
    scope = _scope(source, {name: tensors[name] for name in held}, named)
    args, kwargs = eval(f"(lambda *a, **k: (a, k))({source.live.arguments})", scope | tensors)
    arguments = Arguments(scope["operator"], args, kwargs).writing(header.writable)
    return arguments, list(tensors.values()), scope


def _scope(source: CallSource, held: dict[str, Tensor], named: Mapping[str, str]) -> dict[str, Any]:
    if lacking := [it for it in needed_options(source) if not named[it.removeprefix("--")]]:
        raise UsageError(
            f"The case could not record {', '.join(source.live.missing)}. "
            f"Name the function or module to run: {lacking[0]} MODULE:NAME."
        )
    sys.path += [*source.folders, str(Path.cwd())]
    file, text = "<saved case>", source.live.text + "\n"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    scope: dict[str, Any] = {"__name__": "saved_case", _CONVERTED: _converted, **held}
    try:
        exec(compile(text, file, "exec"), scope)
        scope.update({role: resolve_name(name) for role, name in named.items() if name})
    except Exception as error:
        raise UsageError(f"The case's operator cannot be loaded: {error!r}") from None
    return scope


def _require_same_parameters(arguments: Arguments, inputs: Sequence[Input]) -> None:
    """The saved values go to the parameters in order, so their last names must agree."""
    saved = [form.name for form in inputs if form.is_parameter]
    found = arguments.names[len(arguments.values) :]
    if [it.rpartition(".")[2] for it in saved] != [it.rpartition(".")[2] for it in found]:
        raise UsageError(
            f"The case holds the parameters {saved}, but the operator has {found}. "
            "Give --operator a module, or a function of one, that has the same."
        )


def _tensor(source: CallSource, array: Array, form: Input) -> Tensor:
    """Make a tensor of the input's kind, with its values and strides."""
    package = source.framework
    if package == Spelling.package:
        return array
    if package not in PACKAGES:
        raise UsageError(f"Cases of {package} cannot be replayed; the file holds their inputs.")
    tensor = _made(array, package, source.device)
    return _as_parameter(tensor, package) if form.is_parameter else tensor


def _converted(parameter: Tensor, package: str, transposed: bool) -> Tensor:
    values = values_of(parameter)
    return _as_parameter(_made(values.T if transposed else values, package, "cpu"), package)


def _made(array: Array, package: str, device: str) -> Tensor:
    try:
        like = spelling_of(package).tensor_of(np.zeros(1, np.float32))
    except ImportError:
        raise UsageError(f"This case needs {package}, which is not installed.") from None
    framework = owner_of(like)
    with framework.double_precision():
        return framework.stand_in(as_it_is(array), like if device == "cpu" else like.to(device), 0)


def _as_parameter(tensor: Tensor, package: str) -> Tensor:
    scope = {package: sys.modules[package], "tensor": tensor}
    return eval(spelling_of(package).parameter.format("tensor"), scope)
