"""Evaluate the conditions of CMake's `if`."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

_TRUE = re.compile(r"(?i)ON|YES|TRUE|Y")
_FALSE = re.compile(r"(?i)|0|OFF|NO|FALSE|N|IGNORE|(.*-)?NOTFOUND")
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?")
_ORDERS: dict[str, Callable[[float, float], bool]] = {
    "EQUAL": operator.eq,
    "LESS": operator.lt,
    "GREATER": operator.gt,
    "LESS_EQUAL": operator.le,
    "GREATER_EQUAL": operator.ge,
}
_JOINS = ("AND", "OR")


class Word(NamedTuple):
    text: str
    quoted: bool = False


class UnknownConditionError(Exception):
    """The condition asks about something other than variables, such as files or versions."""


def holds(words: Sequence[Word], variables: Mapping[str, str]) -> bool:
    rest = list(words)
    value = bool(rest) and _joined(rest, variables)
    if rest:
        raise UnknownConditionError(rest[0].text)
    return value


def _joined(rest: list[Word], variables: Mapping[str, str]) -> bool:
    """Evaluate a chain of AND and OR. They bind equally, and CMake joins neighbours in pairs."""
    values, joins = [_single(rest, variables)], []
    while join := _take(rest, *_JOINS):
        joins.append(join)
        values.append(_single(rest, variables))
    while joins:
        for at in range(len(values) // 2):
            pair = values[at : at + 2]
            values[at : at + 2] = [all(pair) if joins.pop(at) == "AND" else any(pair)]
    return values[0]


def _single(rest: list[Word], variables: Mapping[str, str]) -> bool:
    if _take(rest, "NOT"):
        return not _single(rest, variables)
    if _take(rest, "("):
        value = _joined(rest, variables)
        _take(rest, ")")
        return value
    if _take(rest, "DEFINED"):
        return _next(rest).text in variables
    left = _next(rest)
    if not (test := _take(rest, "STREQUAL", "MATCHES", "IN_LIST", *_ORDERS)):
        return _is_true(left, variables)
    return _compared(_value(left, variables), test, _next(rest), variables)


def _compared(left: str, test: str, right: Word, variables: Mapping[str, str]) -> bool:
    if test == "IN_LIST":
        return right.text in variables and left in variables[right.text].split(";")
    if test == "MATCHES":
        with suppress(re.error):
            return bool(re.search(right.text, left))
        raise UnknownConditionError(right.text)
    if test == "STREQUAL":
        return left == _value(right, variables)
    first, second = _NUMBER.match(left), _NUMBER.match(_value(right, variables))
    return bool(first and second and _ORDERS[test](float(first[0]), float(second[0])))


def _is_true(word: Word, variables: Mapping[str, str]) -> bool:
    if _NUMBER.fullmatch(word.text):
        return bool(float(word.text))
    if _TRUE.fullmatch(word.text):
        return True
    return not (word.quoted or _FALSE.fullmatch(variables.get(word.text, "")))


def _value(word: Word, variables: Mapping[str, str]) -> str:
    return word.text if word.quoted else variables.get(word.text, word.text)


def _take(rest: list[Word], *keywords: str) -> str:
    return rest.pop(0).text if rest and not rest[0].quoted and rest[0].text in keywords else ""


def _next(rest: list[Word]) -> Word:
    if not rest:
        raise UnknownConditionError("a missing operand")
    return rest.pop(0)
