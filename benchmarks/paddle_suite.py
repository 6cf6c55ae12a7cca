"""Run Paddle's own test files under their op_test.py and under opvet; compare verdicts and time.

Usage: python benchmarks/paddle_suite.py PADDLE/test/legacy_test [test_trace_op.py ...]

`paddle_timed.txt` and `paddle_other.txt` list the files of the published figures.
"""

import collections
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

LIMIT = 100  # seconds for one file upstream, where a hang has no other end


def timed(command, scratch, limit=None):
    """Return the seconds on the clock and on the CPU, with those of all child processes."""
    start = np.array([time.perf_counter(), sum(os.times()[2:4])])
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run(command, cwd=scratch, env=environment, capture_output=True, timeout=limit)
    return np.array([time.perf_counter(), sum(os.times()[2:4])]) - start


def upstream(files, scratch):
    tests, spent = {}, 0
    for file in files:
        result = scratch / f"{file.name}.json"
        runner = Path(__file__).resolve().with_name("upstream_runner.py")
        spent += timed([sys.executable, runner, file, result], scratch, LIMIT)
        found = json.loads(result.read_text()) if result.exists() else {}
        tests |= {f"{file.name}::{name}": test for name, test in found.items()}
    return tests, spent


def ours(files, scratch):
    report = scratch / "report.json"
    spent = timed([sys.executable, "-m", "opvet", "run", *files, "--json", report], scratch)
    cases = {}
    for case in json.loads(report.read_text())["cases"]:
        path, _, name = case["id"].partition("::")
        cases[f"{Path(path).name}::{name}"] = case
    return cases, spent


def really_passed(test, case):
    """Not by selecting no device, and not by being empty."""
    if test["status"] != "passed" or (test["asked"] and not test["ran"]):
        return False
    return test["ran"] or case["status"] != "skipped"


def large_softmax_gradient():
    """A check that Paddle's OpTest would need half a million runs for."""
    import paddle

    from opvet import OpTest

    class Softmax(OpTest):
        op_type, python_api = "softmax", staticmethod(paddle.nn.functional.softmax)

    case, x = Softmax("check_grad"), np.random.default_rng(0).standard_normal((64, 4096))
    case.inputs, case.outputs = {"X": x}, {"Out": x}
    start = time.perf_counter()
    case.check_grad(["X"], "Out", check_pir=True)
    print(f"a 64x4096 softmax gradient, in three modes: {time.perf_counter() - start:.2f} s")


def main(folder, names):
    files = [folder / name for name in names] or sorted(folder.glob("test_*_op.py"))
    with tempfile.TemporaryDirectory() as scratch:
        tests, their_seconds = upstream(files, Path(scratch))
        cases, our_seconds = ours(files, Path(scratch))
    missing = {"status": "missing", "findings": [{"message": ""}]}
    real = [name for name, test in tests.items() if really_passed(test, cases.get(name, missing))]
    for name in real:
        if (case := cases.get(name, missing))["status"] != "passed":
            print(name, case["status"], case["findings"][0]["message"].partition("\n")[0][:120])
    tally = collections.Counter(cases.get(name, missing)["status"] for name in real)
    print(f"\n{len(real)} tests really run and pass upstream; here: {dict(tally)}")
    for clock, theirs, mine in zip(("wall", "CPU"), their_seconds, our_seconds, strict=True):
        times = f"{theirs:.1f} s upstream, {mine:.1f} s here, {theirs / mine:.2f}x"
        print(f"{len(files)} files, {clock} time: {times}")
    slowest = sorted(real, key=lambda name: -tests[name].get("grad_seconds", 0))[:10]
    for name in slowest:
        theirs, mine = tests[name].get("grad_seconds", 0), cases[name]["seconds"]
        print(f"{name}: check_grad {theirs:.2f} s upstream, the whole test {mine:.3f} s here")
    totals = [sum(tests[name].get("grad_seconds", 0) for name in slowest)]
    totals.append(sum(cases[name]["seconds"] for name in slowest))
    print(f"the ten slowest check_grad calls: {totals[0]:.1f} s upstream, {totals[1]:.2f} s here")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
    large_softmax_gradient()
