"""Write a function's cases: an ordinary call of each overload, and then one change at a time."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from opvet.cppdiff.generate.arguments import (
    Argument,
    Form,
    arguments_for,
    forms_for,
    has_tensors,
    tensor_argument,
)
from opvet.cppdiff.generate.declarations import Declaration, Parameter
from opvet.cppdiff.generate.surface import Overload, kind_of
from opvet.cppdiff.symbols import suite_of

# A parameter gets all its values where it first appears, `_FEW` in the next `_REPEATS` overloads,
# which may be written separately, and then none. This bounds the time that a run takes.
_FEW, _FEW_FORMS, _REPEATS = 2, 4, 3
_RECORDABLE = re.compile(
    r"void\*?|T\*?|remove_const_t<T>\*|Tensor(Options|Accessor<T,N>)?|vector<Tensor>"
    r"|tuple<(Tensor,?)+>|bool|double|u?int\d*(_t)?|size_t|(Sym)?Int(ArrayRef)?|Scalar(Type)?"
    r"|TypeMeta|Device(Index)?|Layout|MemoryFormat|string"
)
_UNDEFINED_VALUES = re.compile("empty|resize")


@dataclass(frozen=True)
class Case:
    suite: str
    name: str
    lines: tuple[str, ...]


def obstacle(declared: Declaration) -> str:
    """Say why no case can be written for an overload, or return "" if one can."""
    if declared.name.startswith("operator") and declared.name != "operator[]":
        return "it is an operator"
    if not _RECORDABLE.fullmatch(declared.returns):
        return f"its result, {declared.returns}, cannot be recorded"
    lacking = declared.parameters[len(usable(declared)) :]
    if lacking and not lacking[0].has_default:
        return f"there are no values for {lacking[0].type}"
    return ""


def usable(declared: Declaration) -> tuple[Parameter, ...]:
    """Return the parameters that come before the first one for which there are no values."""
    known = [bool(arguments_for(each, declared, Form())) for each in declared.parameters]
    return declared.parameters[: [*known, False].index(False)]


class CaseWriter:
    """Writes the cases for one function's overloads, and remembers what they have varied."""

    def __init__(self, is_random: bool) -> None:
        self._is_random = is_random
        self._varied: Counter[object] = Counter()
        self._written: set[tuple[str, ...]] = set()

    def cases(self, overload: Overload) -> Iterator[Case]:
        declared = replace(overload.declared, parameters=usable(overload.declared))
        prefix = f"overload{overload.number}_" if overload.number > 1 else ""
        for name, form, changed in self._variations(declared):
            setup, call = self._call(declared, form, changed)
            if (*setup, call) not in self._written:
                self._written.add((*setup, call))
                # If the ordinary call throws on every library, nothing has been compared.
                macro = "OPVET_RECORD_CALL" if name == "plain" else "OPVET_RECORD_CALL_MAY_THROW"
                suite = suite_of(declared.name, declared.is_method)
                yield Case(suite, prefix + name, (*setup, f"{macro}({call});"))

    def _variations(
        self, declared: Declaration
    ) -> Iterator[tuple[str, Form, dict[Parameter, Argument]]]:
        (_, plain), *forms = forms_for(declared).items()
        yield "plain", plain, {}
        count = self._count((declared.is_method, declared.template), _FEW_FORMS)
        yield from ((name, form, {}) for name, form in forms[:count])
        for parameter in declared.parameters:
            ordinary, *others = arguments_for(parameter, declared, plain)
            count = self._count((declared.is_method, parameter.name, kind_of(parameter)), _FEW)
            for each in [*([ordinary] if parameter.has_default else []), *others[:count]]:
                name = f"{parameter.name}_{each.label or 'given'}"
                yield name, each.form or plain, {parameter: each}
                if kind_of(parameter) == "Scalar" and has_tensors(declared):
                    yield f"Long_{name}", Form("Long"), {parameter: each}

    def _count(self, what: object, few: int) -> int | None:
        self._varied[what] += 1
        times = self._varied[what]
        return None if times == 1 else few if times <= 1 + _REPEATS else 0

    def _call(
        self, declared: Declaration, form: Form, changed: dict[Parameter, Argument]
    ) -> tuple[Sequence[str], str]:
        """Return the lines that declare the arguments, and the arguments of the recording macro."""
        parameters = declared.parameters
        needed = [at for at, x in enumerate(parameters, 1) if x in changed or not x.has_default]
        given = [
            changed.get(each) or arguments_for(each, declared, form)[0]
            for each in parameters[: max(needed, default=0)]
        ]
        listed = ", ".join(each.text for each in given)
        types = ("float" if x in ("typename", "class") else "2" for x in declared.template)
        name = declared.name + (f"<{', '.join(types)}>" if declared.template else "")
        if declared.is_method:
            # Only memory that the library owns can be resized.
            receiver = f"{form}.clone()" if "resize" in name else form
            given.insert(0, tensor_argument("self", "", receiver))
        if name == "operator[]":
            call = f"self[{listed}]"
        else:
            call = f"{'self.' if declared.is_method else 'at::'}{name}({listed})"
        tensors = [tensor for each in given for tensor in each.tensors]
        if declared.returns == "Tensor" and (self._is_random or _UNDEFINED_VALUES.search(name)):
            call = f"opvet::WithoutValues({call})"
            tensors = [] if name.endswith(("_", "_out")) else tensors
        elif len(declared.template) > 1:
            call = f"({call})"  # A macro would split it at the comma.
        return [line for each in given for line in each.lines], ", ".join([call, *tensors])
