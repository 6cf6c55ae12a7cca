"""Run the catalogue, the held-out set and OpInfo, and compare their findings with the pinned ones.

Usage: python tests/pinned/pins.py [--write | --quick] [--jobs N] [SET...]

Each set has a file beside this one. A line holds a case, its status, and its findings as NAME:KIND.
The full reports, with the messages, are left in build/pinned/.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
BENCHMARKS = HERE.parents[1] / "benchmarks"
REPORTS = HERE.parents[1] / "build" / "pinned"

# No sweep comes near this budget, however busy the machine is.
CATALOG = ["-m", "opvet", "catalog", "--seconds=600"]
# These operators have the faults in docs/faults.md that a run with default options cannot show.
WIDE = (
    "cumprod det elu embedding erf gammainc global_avg_pool index_add index_mean index_select "
    "layer_norm log_ndtr logaddexp mish normalize pow sinc"
)
COMPILED = "int_add int_clip int_equal int_pad squared_rows"
# Compiling takes most of these sets' time, so `--quick` runs only their operators with findings.
COSTLY = ("jax", "held-out")


def any_of(names):
    return " or ".join(names.split())


# The slowest come first, so that two jobs end at about the same time.
SETS = {
    "wide": [
        *CATALOG,
        "--frameworks=torch,paddle",
        "--order=2",
        "--dtypes=float64,float16,bfloat16",
        *("-k", any_of(WIDE)),
    ],
    "paddle": [*CATALOG, "--frameworks=paddle"],
    "opinfo": [BENCHMARKS / "opinfo.py", "--samples=4"],
    "jax": [*CATALOG, "--frameworks=jax"],
    "held-out": [*CATALOG, BENCHMARKS / "held_out.toml"],
    "torch": [*CATALOG, "--frameworks=torch"],
    "compiled": [
        *CATALOG,
        "--frameworks=paddle,jax",
        "--compiled",
        "--order=0",
        *("-k", any_of(COMPILED)),
    ],
}

# The libraries choose their kernels by the processor, so each is held to AVX2 and to one thread.
ENVIRONMENT = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "OMP_NUM_THREADS": "1",
}


class Pin(NamedTuple):
    status: str
    findings: frozenset[str]


ABSENT = Pin("absent", frozenset())


def run(name, selection):
    """Run one set in an empty folder, and return its report."""
    folder = REPORTS / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    command = [sys.executable, *SETS[name], *selection, "--json=report.json"]
    with (folder / "output.txt").open("w") as output:
        subprocess.run(
            command, cwd=folder, env=os.environ | ENVIRONMENT, stdout=output, stderr=output
        )
    if not (folder / "report.json").exists():
        sys.exit(f"{name} wrote no report:\n{(folder / 'output.txt').read_text()}")
    return json.loads((folder / "report.json").read_text())


def catalog_pins(report):
    pins = {}
    for case in report["cases"]:
        kinds = [finding["kind"] for finding in case["findings"] if finding["kind"] != "note"]
        # A sweep that is inconclusive or that breaks off gives its findings no names.
        named = zip_longest(case["details"].get("findings", []), kinds, fillvalue="unnamed")
        pins[case["id"]] = Pin(case["status"], frozenset(f"{name}:{kind}" for name, kind in named))
    return pins


def opinfo_pins(report):
    """Each operator gives two cases: as it is, and with the planted error."""
    pins = {}
    for operator, variants in report.items():
        for variant, outcomes in variants.items():
            if outcomes:
                statuses = sorted({outcome["status"] for outcome in outcomes})
                kinds = Counter(outcome["kind"] for outcome in outcomes if outcome["kind"])
                findings = (f"{count}-of-{len(outcomes)}:{kind}" for kind, count in kinds.items())
                pins[f"{variant}::{operator}"] = Pin("/".join(statuses), frozenset(findings))
    return pins


def pinned_and_found(name, quick):
    pinned, selection = from_text((HERE / f"{name}.txt").read_text()), []
    if is_partial := quick and name in COSTLY:
        faulty = [case for case, pin in pinned.items() if pin.findings]
        selection = ["-k", " or ".join(faulty)]
    report = run(name, selection)
    found = opinfo_pins(report) if name == "opinfo" else catalog_pins(report)
    if is_partial:
        pinned = {case: pin for case, pin in pinned.items() if pin.findings or case in found}
    return pinned, found


def as_text(pins):
    lines = (" ".join([case, pin.status, *sorted(pin.findings)]) for case, pin in pins.items())
    return "".join(f"{line}\n" for line in sorted(lines))


def from_text(text):
    lines = map(str.split, text.splitlines())
    return {case: Pin(status, frozenset(findings)) for case, status, *findings in lines}


def steady(pin, varying):
    """The part of a pin that is the same on every run. varying.toml explains `varying`."""
    loose = {finding for finding in pin.findings if fnmatchcase(finding, varying["findings"])}
    findings = pin.findings - loose
    if loose and varying["always"]:
        findings |= {varying["findings"]}
    return Pin("passed" if loose and not findings else pin.status, findings)


def differences(pinned, found, varying):
    """One line for each case whose status or findings have changed."""
    for case in sorted(pinned.keys() | found.keys()):
        before, now = pinned.get(case, ABSENT), found.get(case, ABSENT)
        if case in varying:
            before, now = steady(before, varying[case]), steady(now, varying[case])
        changes = [f"LOST {finding}" for finding in sorted(before.findings - now.findings)]
        changes += [f"NEW {finding}" for finding in sorted(now.findings - before.findings)]
        if before.status != now.status:
            changes.append(f"was {before.status}, is {now.status}")
        if changes:
            yield f"{case}: {'; '.join(changes)}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"some of: {', '.join(SETS)}")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="pin the findings of this run")
    mode.add_argument("--quick", action="store_true", help="leave out the costly cases that pass")
    parser.add_argument("--jobs", type=int, default=2, help="how many sets run at once")
    options = parser.parse_args()
    if unknown := set(options.sets) - SETS.keys():
        parser.error(f"no such set: {', '.join(sorted(unknown))}")
    names = options.sets or list(SETS)
    varying = tomllib.loads((HERE / "varying.toml").read_text())
    changed = []
    with ThreadPoolExecutor(options.jobs) as pool:
        results = pool.map(partial(pinned_and_found, quick=options.quick), names)
        for name, (pinned, found) in zip(names, results, strict=True):
            lines = list(differences(pinned, found, varying))
            print(
                f"{name}: {len(found)} cases, {len(lines)} changed", *lines, sep="\n  ", flush=True
            )
            if options.write:
                (HERE / f"{name}.txt").write_text(as_text(found))
            elif lines:
                changed.append(name)
    if changed:
        sys.exit(
            f"The findings differ from the pinned ones. Their messages are in {REPORTS}.\n"
            "If each change is right, explain it in the commit, and pin it:\n"
            f"  {sys.executable} {sys.argv[0]} --write {' '.join(changed)}"
        )


if __name__ == "__main__":
    main()
