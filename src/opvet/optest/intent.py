"""Read from a test class's code what it sets out to check."""

import dis
import inspect
import sys
from functools import cache
from types import CodeType


def code_of(owner: type, *methods: str) -> list[CodeType]:
    """Return the code of these methods, and of the class's own methods that they may call."""
    found: dict[str, list[CodeType]] = {}
    pending = list(methods)
    while pending:
        name = pending.pop()
        function = inspect.unwrap(getattr(owner, name, None))  # type: ignore[arg-type]
        if name in found or not inspect.isfunction(function):
            continue
        if not function.__module__.startswith(("opvet.", "unittest")):
            found[name] = _with_nested(function.__code__)
            pending += [called for code in found[name] for called in code.co_names]
    return [code for codes in found.values() for code in codes]


def _with_nested(code: CodeType) -> list[CodeType]:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [code, *(nested for child in inner for nested in _with_nested(child))]


def mentions(codes: list[CodeType], *words: str) -> bool:
    return any(word in name.lower() for code in codes for name in code.co_names for word in words)


def is_empty(codes: list[CodeType]) -> bool:
    return not any(code.co_names or code.co_freevars for code in codes) and not asserts(codes)


def asserts(codes: list[CodeType]) -> bool:
    raising = (
        step.opname == "RAISE_VARARGS" for code in codes for step in dis.get_instructions(code)
    )
    return mentions(codes, "assert", "raises", "fail") or any(raising)


def tests_of(owner: type) -> list[str]:
    return [
        name for name in dir(owner) if name.startswith("test") and callable(getattr(owner, name))
    ]


def checks_nothing(owner: type) -> bool:
    return all(is_empty(code_of(owner, name)) for name in tests_of(owner))


def is_zero_case(owner: type, method: str, op_type: str, must_be_named: bool) -> bool:
    """Tell whether a test's zeros are an edge case, beside another test of the same operator."""
    if mentions(code_of(owner, method), "zeros") and len(tests_of(owner)) > 1:
        return True
    is_derived = any(map(tests_of, owner.__bases__))
    if not mentions(code_of(owner, "setUp"), "zeros"):
        return is_derived and not must_be_named
    members = vars(sys.modules[owner.__module__]).values()
    others = [other for other in members if isinstance(other, type) and other is not owner]
    setups = (code for other in others for code in code_of(other, "setUp"))
    return is_derived or any(op_type in code.co_consts for code in setups)


def family_checks_gradient(owner: type) -> bool:
    """Tell whether the class, a base of it or a subclass has a test of a gradient."""
    return any(map(_checks_gradient, (*owner.__mro__, *owner.__subclasses__())))


@cache
def _checks_gradient(owner: type) -> bool:
    return any(mentions(code_of(owner, name), "grad", "backward") for name in tests_of(owner))
