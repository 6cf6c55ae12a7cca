"""Time an audit beside starting the test again for each fault, as editing the operator would.

Usage: python benchmarks/audit_speed.py [TEST.py [--op NAME]]
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples/test_diagonal_op.py"


def cpu_seconds(*arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-m", *arguments], env=environment, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(file=EXAMPLE, *options):
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        whole = cpu_seconds("opvet", "audit", file, *options, "--json", report)
        faults = sum(bool(case["details"]) for case in json.loads(report.read_text())["cases"])
    bare = cpu_seconds("opvet", "audit", file, *options, "-k", "no_such_fault")
    restart = statistics.median(cpu_seconds("opvet", "run", file) for _ in range(3))
    each = (whole - bare) / faults
    print(f"{Path(file).name}: {faults} faults in {whole:.1f} s, {each:.3f} s for each")
    overall = restart * (faults + 1) / whole
    print(f"A restart takes {restart:.1f} s: {overall:.0f}x in all, {restart / each:.0f}x for each")


if __name__ == "__main__":
    main(*sys.argv[1:])
