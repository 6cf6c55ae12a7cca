"""Group failing cases by cause. A cause is one function that shows one symptom.

A symptom is what differs and how, with no numbers in it. Symptoms that first appear together, such
as a result that is a copy and has other strides, are taken to have one cause.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from textwrap import shorten
from typing import Any

from opvet.cppdiff.differences import Side
from opvet.cppdiff.plan import WrittenCase
from opvet.cppdiff.symbols import family_of, named_after
from opvet.cppdiff.verdict import Comparison
from opvet.findings import DEATHS
from opvet.suite import BAD, Case, Table

# Numbers, and what is quoted or in brackets, are particular to one call.
_PARTICULAR = re.compile(r"""`[^`]*`|'[^']*'|"[^"]*"|\[[^]]*\]|\([^)]*\)|\S*\d\S*""")
# This many words tell one error message from another. Later ones often name the dtype.
_TELLING_WORDS = 5
_SHOWN_LETTERS = 100


@dataclass
class _Cause:
    text: str
    apis: dict[str, None] = field(default_factory=dict)
    cases: list[str] = field(default_factory=list)


def symptoms(
    case: str, written: WrittenCase, sides: Sequence[Side], comparisons: Sequence[Comparison]
) -> dict[str, Any]:
    """Describe a failure as JSON data for `details`. It is empty if the case cannot be grouped."""
    apis = dict.fromkeys(api for side in sides for api in side.seen.apis)
    subjects, shown = named_after(case, apis), dict(_symptoms(sides, comparisons))
    if not shown or "" in shown:
        return {}
    if any(side.seen.unsupported for side in sides):
        subjects = [""]  # A missing name is a cause by itself.
    if len({family_of(each) for each in subjects}) != 1:
        return {}
    size = [written.statements, written.place.line]
    return {"api": subjects[0], "size": size, "symptoms": shown}


def _symptoms(
    sides: Sequence[Side], comparisons: Sequence[Comparison]
) -> Iterator[tuple[str, str]]:
    """Yield the key and text of each symptom. The key is empty if it cannot be grouped."""
    for side in sides:
        for trouble in side.seen.trouble:
            text = f"on {side.name}: {trouble.message.splitlines()[0]}"
            yield f"{side.name} dies" if trouble.kind in (*DEATHS, "out-of-bounds") else "", text
        for problem in side.seen.unsupported[:1]:
            text = f"{side.name} lacks {problem.missing}"
            yield text if problem.missing else "", text
    for comparison in comparisons:
        pair = comparison.expected, comparison.actual
        for difference in comparison.stable:
            label = difference.key.rpartition("/")[0]
            values = ((side.name, side.seen.values.get(label)) for side in pair)
            thrown = [(name, x) for name, x in values if x and x.kind in ("exception", "refusal")]
            if thrown:  # All else follows from it.
                name, message = thrown[0][0], thrown[0][1].message
                words = re.findall("[A-Za-z]+", _PARTICULAR.sub("", message))[:_TELLING_WORDS]
                yield f"{pair[1].name}: {name} throws {words}", f"only {name} throws: {message}"
                break
            yield label and f"{pair[1].name}: {difference.key}", difference.summary


def causes(cases: Sequence[Case]) -> list[Table]:
    failing = defaultdict(list)
    for case in cases:
        if case.status in BAD and (found := case.details.get("cause")):
            failing[family_of(found["api"])].append(case)
    found = [cause for _, group in sorted(failing.items()) for cause in _causes_in(group)]
    rows = [
        (
            ", ".join(x.apis),
            shorten(x.text, _SHOWN_LETTERS),
            f"{len(x.cases):,}",
            x.cases[0].rpartition("::")[2],
        )
        for x in found
    ]
    title = f"The {len(rows):,} causes of {sum(map(len, failing.values())):,} cases"
    table = Table(title, ("API", "Cause", "Cases", "Least case"), rows, [x.cases for x in found])
    return [table] if any(len(each.cases) > 1 for each in found) else []


def _causes_in(cases: Sequence[Case]) -> list[_Cause]:
    """Assign each case, simplest first, to the most recently found of the causes that it shows."""

    def complexity(case: Case) -> list[int]:
        return [len(case.details["cause"]["symptoms"]), *case.details["cause"]["size"]]

    found: list[_Cause] = []
    numbers: dict[str, int] = {}
    for case in sorted(cases, key=complexity):
        shown = case.details["cause"]["symptoms"]
        if new := [key for key in shown if key not in numbers]:
            numbers |= dict.fromkeys(new, len(found))
            found.append(_Cause(shown[new[0]]))
        cause = found[max(numbers[key] for key in shown)]
        cause.cases.append(case.id)
        cause.apis[case.details["cause"]["api"]] = None
    return found
