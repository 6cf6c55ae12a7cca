"""Audit Paddle's own test files one by one, and print the distribution of scores and times.

Usage: python benchmarks/audit_paddle.py PADDLE/test/legacy_test REPORTS test_trace_op.py ...
A file that already has a report in the folder REPORTS is not audited again.
"""

import collections
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

BANDS = [("100%", 1), ("90% to 99%", 0.9), ("75% to 89%", 0.75), ("50% to 74%", 0.5), ("less", 0)]
CAUSES = {
    "no gradient check": "no gradient check",
    "is always": "an attribute never varied",
    "divides evenly": "a length that divides evenly",
    "hides it": "other special data",
    "No assertion": "an output never compared",
    "": "a comparison too loose or too partial",
}


def audited(file, reports):
    report = reports / f"{file.stem}.json"
    if not report.exists():
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [sys.executable, "-m", "opvet", "audit", file, "--json", report]
        with tempfile.TemporaryDirectory() as scratch:
            environment = os.environ | {"OMP_NUM_THREADS": "1"}
            subprocess.run(command, cwd=scratch, env=environment, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        spent = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        report.write_text(json.dumps(json.loads(report.read_text()) | {"cpu": spent}))
    return json.loads(report.read_text())


def main(folder, reports, names):
    reports.mkdir(parents=True, exist_ok=True)
    shares, seconds, causes, total = [], [], collections.Counter(), collections.Counter()
    for name in names:
        report = audited(folder / name, reports)
        faults = [case for case in report["cases"] if "caught" in case["details"]]
        caught = sum(case["details"]["caught"] for case in faults)
        others = collections.Counter(c["status"] for c in report["cases"] if not c["details"])
        print(f"{name}: {caught} of {len(faults)}, {report['cpu']:.1f} s", dict(others), flush=True)
        shares += [caught / len(faults)] if faults else []
        seconds.append(report["cpu"])
        total.update(caught=caught, planted=len(faults))
        for finding in (each for case in faults for each in case["findings"]):
            causes[next(CAUSES[key] for key in CAUSES if re.search(key, finding["message"]))] += 1
    print(f"\n{len(shares)} of {len(names)} files scored: {dict(total)}")
    bands = collections.Counter(next(b for b, least in BANDS if each >= least) for each in shares)
    print("Files by score:", {band: bands[band] for band, _ in BANDS})
    print(f"Median score {np.median(shares):.0%}. Survivors:", dict(causes.most_common()))
    quick = sum(each < 10 for each in seconds)
    print(
        f"CPU seconds: median {np.median(seconds):.1f}, most {max(seconds):.1f}; {quick} under 10"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:])
