"""Repair a test with the inputs and the expected values that its data script wrote."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opvet.ascend.trace import Argument, FileUse, Trace, TracedLaunch
from opvet.ascend.unchecked import Comparison
from opvet.repair.closeness import decoded, dtype_of, least_slack
from opvet.repair.cpp_edits import string_literal
from opvet.repair.evidence import HEADER, IDLE, Evidence, Repair, Unrepairable, shipping
from opvet.repair.patch import Edit


@dataclass(frozen=True)
class FilePair:
    """A file that holds the kernel's output, and the file that a script compared it with."""

    saved: str
    expected: str
    dtype: str
    slack: int | None
    """The multiple of the tolerance that the files need, or None if they differ by too much."""


def file_pairs(trace: Trace, comparison: Comparison) -> list[FilePair]:
    """Pair each saved output with its expected file, or return nothing if one has no partner."""
    reads, saved, pairs = comparison.real.reads, comparison.saved, []
    launch = trace.launches[comparison.real.launches_before - 1]
    made = {
        file.digest for each in trace.commands if not each.launches_before for file in each.writes
    }
    free = [each for each in reads if each not in saved and (each.digest in made or not made)]
    for file in dict.fromkeys(saved):
        content = trace.content(file)
        alike = [each for each in free if len(trace.content(each)) == len(content)]
        if not (alike and (dtype := _dtype_of_saved(trace, launch, file))):
            return []
        free.remove(alike[0])
        slack = least_slack(decoded(content, dtype), decoded(trace.content(alike[0]), dtype))
        pairs.append(FilePair(file.path, alike[0].path, dtype, slack))
    return pairs


def strict_comparison(
    evidence: Evidence, trace: Trace, comparisons: Sequence[Comparison]
) -> list[Edit]:
    """Return assertions on the files that the scripts compare, if those files agree.

    If the kernel writes nothing they need not agree, since the expected file is then not to blame.
    """
    edits = []
    for original, comparison in zip(evidence.diagnosis.comparisons, comparisons, strict=False):
        pairs, sites = file_pairs(trace, comparison), evidence.command_sites(original.real)
        if not (pairs and sites and (_is_idle(trace) or all(each.slack for each in pairs))):
            return []
        lines = [
            _assertion("FilesMatch", _texts(x.saved, x.expected, x.dtype), x.slack) for x in pairs
        ]
        # A helper that runs the script may be the one that saves the files too.
        around = (lines, []) if len(sites) == 1 else ([], lines)
        edits += [*sites[-1].surrounded(*around), *shipping(sites[-1].file, HEADER)]
    return edits


def files_compared(evidence: Evidence) -> Iterator[Repair]:
    """Compare the files directly, for a script that an exit status would not fix."""
    if edits := strict_comparison(evidence, evidence.trace, evidence.diagnosis.comparisons):
        fault = IDLE if _is_idle(evidence.trace) else ""
        yield Repair(tuple(edits), "compares the files that its script reads", fault)
    for comparison in evidence.diagnosis.comparisons:
        if differing := [x for x in file_pairs(evidence.trace, comparison) if not x.slack]:
            raise Unrepairable(
                f"{differing[0].saved} differs from {differing[0].expected}, and "
                f"`{comparison.real.text}` does not say so. Find out which of the two is wrong."
            )


def spare_files(trace: Trace) -> list[FileUse]:
    """Return the files that scripts wrote before any launch, and that the kernel was not given."""
    given = [trace.memory(x, y, after=False) for x in trace.launches for y in x.arguments if y]
    files = {x.path: x for each in trace.commands if not each.launches_before for x in each.writes}
    contents = ((file, trace.content(file)) for file in files.values())
    return [x for x, data in contents if data and not any(y.startswith(data) for y in given)]


def loaded_inputs(evidence: Evidence) -> tuple[list[Edit], dict[int, FileUse]]:
    """Load each unfilled input from the next spare file of its size, if there is one for each."""
    trace, files = evidence.trace, dict[int, FileUse]()
    compared = {x.path for each in evidence.diagnosis.comparisons for x in each.real.reads}
    spare = [each for each in spare_files(trace) if each.path not in compared]
    launch = trace.launches[0]
    unfilled = [each for each in launch.tensors if each.read_as and not each.is_filled]
    for argument in unfilled:
        fitting = [each for each in spare if len(trace.content(each)) == argument.size]
        if not fitting:
            return [], {}
        files[argument.position] = spare.pop(spare.index(fitting[0]))
    if not files:
        return [], {}
    site, spelt = evidence.launch_site(launch)
    lines = [
        _assertion(
            "FillFromFile", [spelt[x.position], str(x.size), *_texts(files[x.position].path)]
        )
        for x in unfilled
    ]
    return [*site.surrounded(lines, []), *shipping(site.file, HEADER)], files


def expected_files(evidence: Evidence) -> Iterator[Repair]:
    """Compare the outputs with expected files that nothing reads, if there is one for each."""
    trace = evidence.trace
    if len(trace.launches) != 1 or not (spare := spare_files(trace)):
        return
    edits, loaded = loaded_inputs(evidence)
    given = {(0, position): trace.content(file) for position, file in loaded.items()}
    spare = [each for each in spare if each not in loaded.values()]
    fed = evidence.result.tracer.run(given=given) if given else trace
    site, spelt = evidence.launch_site(trace.launches[0])
    outputs = [(x, each) for x in fed.launches for each in x.tensors if each.written]
    lines = [
        _match(trace, spare, fed.memory(launch, each, after=True), each, spelt[each.position])
        for launch, each in outputs
    ]
    if lines and all(lines):
        edits += [*site.surrounded([], lines), *shipping(site.file, HEADER)]
        yield Repair(tuple(edits), "compares the output with what its data script expects")


def _match(
    trace: Trace, spare: Sequence[FileUse], actual: bytes, output: Argument, spelt: str
) -> str:
    """Return an assertion on the first spare file that agrees with an output, if any does."""
    dtype = dtype_of(output.written_as)
    for file in spare if dtype else ():
        wanted = trace.content(file)
        if len(wanted) in (output.size, output.written):
            slack = least_slack(decoded(actual[: len(wanted)], dtype), decoded(wanted, dtype))
            if slack:
                arguments = [spelt, str(len(wanted)), *_texts(file.path, dtype)]
                return _assertion("MatchesFile", arguments, slack)
    return ""


def _dtype_of_saved(trace: Trace, launch: TracedLaunch, file: FileUse) -> str:
    """Return the dtype of a saved output. If the kernel wrote nothing, the file's name may tell."""
    if not launch.result_types:
        named = re.search(r"b?float(16|32|64)|u?int(8|16|32|64)", file.path)
        return named[0] if named else ""
    content = trace.content(file)
    outputs = (each for each in launch.tensors if each.written)
    same = {
        x.written_as for x in outputs if trace.memory(launch, x, after=True).startswith(content)
    }
    types = same or launch.result_types
    return dtype_of(min(types)) if len(types) == 1 else ""


def _is_idle(trace: Trace) -> bool:
    return not any(each.result_types for each in trace.launches)


def _texts(*texts: str) -> list[str]:
    return list(map(string_literal, texts))


def _assertion(function: str, arguments: Sequence[str], slack: int | None = 1) -> str:
    looser = [f"/*slack=*/{slack}"] if slack and slack > 1 else []
    return f"EXPECT_TRUE(expected::{function}({', '.join([*arguments, *looser])}));"
