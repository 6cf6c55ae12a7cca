"""Build the compatibility table, which says what the cases show of each API that they use."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from opvet.cppdiff.observation import RecordedValue
from opvet.cppdiff.symbols import named_after
from opvet.cppdiff.verdict import Comparison
from opvet.suite import Case, Table
from opvet.toolchain.events import user_places

_VERDICTS = ("different", "missing", "same", "refused", "untested")
_FORMS = ("0-d", "empty", "strided")
# The label that OPVET_RECORD_CALL gives to its call.
_RESULT = "the result"


def evidence(comparison: Comparison, checked: bool, headers: Sequence[str]) -> dict[str, Any]:
    """Describe what one case shows of its APIs, as JSON data for its `details`."""
    first, second = comparison.expected.seen, comparison.actual.seen
    apis = first.apis or second.apis
    missing = {_qualified(x.missing, apis) for x in second.unsupported if x.missing}
    if first.finished and (second.trouble or comparison.stable) and not second.unsupported:
        outcome = "different"
    elif first.finished and second.finished and checked and not comparison.found:
        kinds = {value.kind for label, value in first.values.items() if label == _RESULT}
        outcome = "refused" if kinds == {"refusal"} else "same"
    else:
        outcome = "untested"
    return {
        "outcome": outcome,
        "called": sorted(name for name, called in apis.items() if called),
        "not called": sorted(name for name, called in apis.items() if not called),
        "missing": sorted({*missing, *headers}),
        "on the line": _on_the_line(comparison, apis),
        "tensors": sorted({trait for value in first.values.values() for trait in _traits(value)}),
    }


def _traits(value: RecordedValue) -> Iterator[str]:
    if value.kind == "tensor":
        yield value.type
        if not value.shape or 0 in value.shape:
            yield "empty" if value.shape else "0-d"
        elif any(
            size > 1 and stride != math.prod(value.shape[axis + 1 :])
            for axis, (size, stride) in enumerate(zip(value.shape, value.strides, strict=True))
        ):
            yield "strided"


def _on_the_line(comparison: Comparison, apis: dict[str, bool]) -> list[str]:
    """List the called APIs that appear on the line which recorded the first difference."""
    places = [place for each in comparison.stable[:1] for place in user_places(each.stack)[:1]]
    lines = (
        Path(each.file).read_bytes().splitlines()[each.line - 1 : each.line] for each in places
    )
    words = {word.decode() for line in lines for word in re.findall(rb"\w+", b"".join(line))}
    return sorted(name for name, ran in apis.items() if ran and name.rpartition("::")[2] in words)


def _qualified(name: str, apis: dict[str, bool]) -> str:
    """Qualify a missing name from the other library's calls, if the compiler left it bare."""
    matches = [each for each in apis if each.endswith(f"::{name}")]
    return matches[0] if len(matches) == 1 else name


def compatibility(cases: Sequence[Case]) -> list[Table]:
    pairs: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    for case in cases:
        for pair, found in case.details.get("apis", {}).items():
            pairs[pair][case.id] = found
    return [table for pair, found in pairs.items() if (table := _table(pair, found)).rows]


def _table(pair: str, cases: dict[str, dict[str, Any]]) -> Table:
    uses: dict[str, Counter[str]] = defaultdict(Counter)
    for found in cases.values():
        uses[found["outcome"]].update(found["called"])

    def suspicion(name: str) -> float:
        return uses["different"][name] / (uses["different"][name] + uses["same"][name])

    singled_out = {
        name
        for case_id, found in cases.items()
        if found["outcome"] == "different"
        for name in named_after(case_id.rpartition("::")[2], found["called"])
    }
    shown: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    tensors: dict[str, set[str]] = defaultdict(set)
    for case_id, found in cases.items():
        verdicts = dict.fromkeys([*found["called"], *found["not called"]], "untested")
        if found["outcome"] in ("same", "refused"):
            verdicts |= dict.fromkeys(found["called"], found["outcome"])
        elif found["outcome"] == "different":
            called = found["called"]
            unvouched = [name for name in called if not uses["same"][name]]
            named = named_after(case_id.rpartition("::")[2], called)
            suspects = (
                named
                or [*singled_out.intersection(called)]
                or unvouched
                or found["on the line"]
                or called
            )
            most = max(map(suspicion, suspects), default=0)
            verdicts |= {name: "different" for name in suspects if suspicion(name) == most}
        for name, verdict in (verdicts | dict.fromkeys(found["missing"], "missing")).items():
            shown[name][verdict].append(case_id.rpartition("::")[2])
            tensors[name].update(found.get("tensors", ()) if verdict != "untested" else ())
    worst = {name: next(x for x in _VERDICTS if x in seen) for name, seen in shown.items()}
    # Reports of earlier versions do not say which tensors were tried.
    knows_tensors = all("tensors" in found for found in cases.values())
    rows = []
    for name in sorted(shown, key=lambda name: (_VERDICTS.index(worst[name]), name)):
        seen, verdict = shown[name], worst[name]
        tried = ", ".join(f"{len(seen[each])} {each}" for each in _VERDICTS[:-1] if each in seen)
        if knows_tensors and tried:
            tried += f"; {_variety(tensors[name])}"
        is_thin = knows_tensors and verdict == "same" and not _is_varied(tensors[name])
        rows.append(
            (name, "same, but little tried" if is_thin else verdict, tried, seen[verdict][0])
        )
    return Table(f"Compatibility of {pair}", ("API", "Verdict", "Cases", "Example"), rows)


def _variety(tensors: set[str]) -> str:
    dtypes = sorted(tensors - set(_FORMS))
    kinds = dtypes if len(dtypes) < 3 else [f"{len(dtypes)} dtypes"]
    listed = ", ".join([*kinds, *(each for each in _FORMS if each in tensors)])
    return listed or "no tensor recorded"


def _is_varied(tensors: set[str]) -> bool:
    """Tell whether several dtypes and all forms were tried, since most differences lie there."""
    return tensors.issuperset(_FORMS) and len(tensors - set(_FORMS)) > 1
