"""Propose the forms that an operator might take, from the conventions of operators in general."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from opvet.ascend.api import INCLUDE
from opvet.ascend.host import Attribute, Definition, Operand
from opvet.ascend.host.dtypes import enumerator_of
from opvet.ascend.sweep.forms import LIST_LENGTH, Form, OperatorSettings, Pattern
from opvet.ascend.sweep.values import is_index

AXES = ("n",), ("m", "n"), ("b", "m", "n"), ("b", "c", "m", "n"), ("b", "c", "d", "m", "n")

# These formats put no demand on a tensor's shape. The others pack channels into blocks.
_PLAIN_FORMATS = {"ND", "NCHW", "NHWC", "NCDHW", "NDHWC", "NCL", "NLC", "HWCN"}
_FIVE_AXES = "NC1HWC0"
_NAMES_THE_OUTPUTS_DTYPE = re.compile(r"(?i)(dst|out|output|y)_?d?type|dtype")
_GUESSES: dict[str, Sequence[Any]] = {
    "bool": (False, True),
    "int": (1, 0, 2),
    "float": (0.5,),
    "string": ("none", "mean", ""),
    "list_bool": ((True,), (True, True)),
    "list_float": ((0.5,),),
    "list_list_int": (((1, 1),),),
}


class Candidates:
    """The forms to try for one operator. `words` are the strings that its host code tests for."""

    def __init__(
        self, definition: Definition, settings: OperatorSettings, words: Sequence[str]
    ) -> None:
        self._definition, self._settings, self._words = definition, settings, words
        self._inputs = [each.name for each in definition.inputs]
        self._indices = [each for each in definition.inputs if is_index(definition, each)]
        self._patterns: dict[tuple[str, tuple[str, ...]], list[Pattern | None]] = {
            (each.name, axes): self._likely(each, axes)
            for each in definition.outputs + definition.inputs
            for axes in AXES
        }

    def plainest(self, axes: tuple[str, ...]) -> Form:
        """Return the form in which as many inputs as possible have the same shape."""
        shapes = {name: self.patterns(name, axes)[0] for name in self._inputs}
        attributes = [each for each in self._definition.attributes if each.default is None]
        numbers = [each for each in attributes if "int" in each.type and not _names_dtype(each)]
        return Form(
            axes,
            {name: pattern for name, pattern in shapes.items() if pattern is not None},
            {each.name: _alternatives(each)[0] for each in attributes},
            # Zero is a position on every axis. What the host code reads is more often a size.
            values={each.name: [int(each.is_value_dependent)] for each in self._indices},
            updated=frozenset(self._settings.inplace),
            unused=frozenset(self._settings.unused),
            guessed=(*(each.name for each in self._indices), *(each.name for each in numbers)),
        )

    def in_combination(self, form: Form, combination: int) -> Form:
        """Adapt a form to a combination, whose output dtype or format may constrain it."""
        definition, attributes, guessed = self._definition, dict(form.attributes), [*form.guessed]
        dtypes = definition.outputs[0].dtypes if definition.outputs else ()
        codes = [
            _dtype_codes().get(enumerator_of(x.dtypes[combination])) for x in definition.outputs
        ]
        for each in definition.attributes if dtypes else ():
            if _names_dtype(each) and codes[0] is not None:
                attributes[each.name] = each.default if each.default in codes else codes[0]
            elif "type" in each.name and len(set(dtypes)) > 1 and each.type != "int":
                guessed.append(each.name)
        formats = {each.formats[combination] for each in definition.inputs + definition.outputs}
        # A tiling that takes this format may know it by its rank alone.
        if form.axes == AXES[-1] and any(_FIVE_AXES in each.formats for each in definition.inputs):
            formats.add(_FIVE_AXES)
        guessed += [f"the axes of {each}" for each in sorted(formats - _PLAIN_FORMATS)]
        return replace(form, attributes=attributes, guessed=tuple(dict.fromkeys(guessed)))

    def patterns(self, name: str, axes: tuple[str, ...]) -> list[Pattern | None]:
        """Return an operand's possible shapes, most likely first. None means that it is absent."""
        return self._patterns[name, axes]

    def neighbours(self, form: Form, with_outputs: bool) -> Iterator[Form]:
        """Yield the forms that differ in the shapes of some inputs, an attribute or an output.

        An input changes together with all inputs after it, then alone, and then with the next one.
        """
        inputs, axes = self._inputs, form.axes
        for width in (len(inputs), 1, 2) if inputs else ():
            for at in (*range(1, len(inputs)), 0):
                run = inputs[at : at + (width if at else 1)]
                for pattern in self.patterns(inputs[at], axes):
                    names = [name for name in run if pattern in self.patterns(name, axes)]
                    yield reshaped(form, names, pattern)
        for attribute in self._definition.attributes:
            for value in _alternatives(attribute):
                yield replace(form, attributes={**form.attributes, attribute.name: value})
        for output in self._definition.outputs if with_outputs else ():
            for pattern in (
                self.patterns(output.name, axes)[1:] if output.name not in inputs else ()
            ):
                yield reshaped(form, [output.name], pattern)

    def last_resorts(self, form: Form) -> Iterator[Form]:
        """Yield variations of a failing form, with other indices and other integer attributes."""
        for name, (value,) in form.values.items():
            yield replace(form, values={**form.values, name: [int(not value)]})
        yield from self._with_guesses(form, "int", _GUESSES["int"])

    def other_attributes(self, form: Form) -> Iterator[Form]:
        """Yield the form with a guess in place of each integer or string attribute in turn."""
        yield from self._with_guesses(form, "int", _GUESSES["int"])
        yield from self._with_guesses(form, "string", self._words)

    def _with_guesses(self, form: Form, kind: str, values: Sequence[Any]) -> Iterator[Form]:
        for each in self._definition.attributes:
            for value in values if each.type == kind and not _names_dtype(each) else ():
                attributes = {**form.attributes, each.name: value}
                yield replace(form, attributes=attributes, guessed=(*form.guessed, each.name))

    def _likely(self, operand: Operand, axes: tuple[str, ...]) -> list[Pattern | None]:
        leading, last = axes[:-1], axes[-1]
        found: list[Pattern | None] = [axes, (last,), (1,), axes[1:2] or (1,), axes[:1]]
        found += [(*leading, 1), leading, axes[:2], (*[1] * len(leading), last), ()]
        found.append((*leading, f"2 * {last}"))  # A gated unit takes two halves.
        if len(axes) <= 2:
            found.append((*axes, last))  # Some operators take square matrices.
        per_axis: list[Pattern | None] = [(1,), (len(axes),), (2 * len(axes),), (len(axes), 2), ()]
        if operand.is_value_dependent or operand.is_scalar:
            found = per_axis
        elif operand in self._indices:
            found += per_axis
        has_lists = any(each.presence == "dynamic" for each in self._definition.inputs)
        if operand.presence == "dynamic":
            found = [axes, (1,)]
        elif has_lists and operand.name in self._inputs:
            found.insert(0, (LIST_LENGTH,))
        if operand.presence != "required" and operand.name in self._inputs[1:]:
            found.insert(0 if operand in self._indices else 1, None)
        return list(dict.fromkeys(found))


def reshaped(form: Form, names: Sequence[str], pattern: Pattern | None) -> Form:
    shapes = {**form.shapes, **dict.fromkeys(names, pattern)}
    return replace(form, shapes={name: each for name, each in shapes.items() if each is not None})


def _alternatives(attribute: Attribute) -> Sequence[Any]:
    """Return the values to try. A default is kept, unless the attribute is a flag."""
    if attribute.default is None and attribute.type == "list_int":
        return [(int("pad" not in attribute.name),) * length for length in (1, 2, 3, 4, 6)] + [(0,)]
    if attribute.default is None:
        return _GUESSES[attribute.type]
    return [not attribute.default] if attribute.type == "bool" else []


def _names_dtype(attribute: Attribute) -> bool:
    return attribute.type == "int" and bool(_NAMES_THE_OUTPUTS_DTYPE.fullmatch(attribute.name))


@cache
def _dtype_codes() -> dict[str, int]:
    header = (INCLUDE / "opvet/ascend/keywords.h").read_text()
    return {name: int(code) for name, code in re.findall(r"#define (DT_\w+) (\d+)", header)}
