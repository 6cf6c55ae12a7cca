"""Sweep a set of right operators and of shipped faults at the defaults, and count the verdicts.

python benchmarks/first_contact.py FOLDER [right|faults] [-v] [-j N] [NAME...]

The folder has right.py and faults.py, whose `CASES` build the operators. Each is swept in a fork.
A fault is caught if it is a `Mismatch` with a finding that its fixed twin does not have.
"""

import argparse
import json
import multiprocessing
import os
import runpy
import sys
import tempfile
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["TRITON_INTERPRET"] = "1"

import opvet

HANG_SECONDS = 240


def swept(fn, example, options):
    start = time.process_time() + sum(os.times()[2:4])
    try:
        verdict, text, causes = "passed", str(opvet.check(fn, *example, **options)), []
    except (opvet.Mismatch, opvet.Inconclusive) as raised:
        verdict, text = type(raised).__name__, str(raised)
        causes = [
            finding.message.partition("  finding ")[2].partition(",")[0] or finding.kind
            for finding in raised.findings
        ]
    except Exception as error:
        verdict, text, causes = "error", repr(error) + str(getattr(error, "__notes__", "")), []
    seconds = time.process_time() + sum(os.times()[2:4]) - start
    return {"verdict": verdict, "text": text, "causes": causes, "seconds": seconds}


def in_fork(build, position, path):
    def work():
        *functions, example, options = build()[:4]
        result = swept(functions[position], example, options)
        result["framework"] = type(example[0]).__module__.partition(".")[0] if example else ""
        path.write_text(json.dumps(result))

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(HANG_SECONDS)
    child.kill()
    died = {"verdict": "died", "text": f"status {child.exitcode}", "causes": [], "seconds": 0}
    return json.loads(path.read_text()) if path.exists() else died


def judged(kind, name, build):
    first = in_fork(build, 0, Path(f"{kind}-{name}.json"))
    if kind == "right":
        return name, first["verdict"], first
    if first["verdict"] != "Mismatch":
        return name, f"missed ({first['verdict']})", first
    twin = in_fork(build, 1, Path(f"fixed-{name}.json"))
    if twin["verdict"] == "passed":
        return name, "caught", first
    is_caught = set(first["causes"]) - set(twin["causes"])
    return name, f"{'caught' if is_caught else 'missed'}, and the twin is {twin['verdict']}", twin


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("kind", choices=["right", "faults"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("-v", action="store_true", help="show the messages of wrong verdicts")
    parser.add_argument("-j", type=int, default=1, help="forks at a time")
    options = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")
    cases = runpy.run_path(str(options.folder.resolve() / f"{options.kind}.py"))["CASES"]
    names = options.names or list(cases)
    # Imported once, since each fork would otherwise take seconds to do so.
    for package in ("torch._dynamo", "opvet.sweep.check", "scipy.special", "paddle"):
        __import__(package)
    os.chdir(tempfile.mkdtemp())
    tally, seconds = Counter(), {}
    with ThreadPoolExecutor(options.j) as pool:
        for name, outcome, result in pool.map(
            lambda it: judged(options.kind, it, cases[it]), names
        ):
            tally[outcome] += 1
            seconds.setdefault(result.get("framework"), []).append(result["seconds"])
            print(f"{name}: {outcome} ({result['seconds']:.1f} s)", flush=True)
            if options.v and outcome not in ("passed", "caught"):
                print("    " + result["text"][:1500].replace("\n", "\n    "), flush=True)
    print(dict(tally), {key: f"{median(times):.2f} s" for key, times in seconds.items()})


if __name__ == "__main__":
    sys.exit(main())
