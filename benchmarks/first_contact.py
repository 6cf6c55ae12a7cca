"""Sweep a set of right operators and of shipped faults at the defaults, and count the verdicts.

python benchmarks/first_contact.py FOLDER [right|faults] [-v] [NAME...]

The folder has right.py and faults.py, whose `CASES` build the operators.
A fault is caught if it is a `Mismatch` with a finding that its fixed twin does not have, or if its
own error comes through on the example and the twin has none.
"""

import argparse
import multiprocessing
import os
import runpy
import tempfile
import textwrap
import time
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["TRITON_INTERPRET"] = "1"

import opvet

HANG_SECONDS = 600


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
        verdict, text, causes = "error", repr(error), [repr(error)]
    seconds = time.process_time() + sum(os.times()[2:4]) - start
    return {"verdict": verdict, "text": text, "causes": causes, "seconds": seconds}


def judged(kind, build):
    *functions, example, options = build()[:4]
    first = swept(functions[0], example, options)
    first["framework"] = type(example[0]).__module__.partition(".")[0] if example else ""
    if kind == "right" or first["verdict"] not in ("Mismatch", "error"):
        return first | {"outcome": first["verdict"] if kind == "right" else "missed"}
    *functions, example, options = build()[:4]
    twin = swept(functions[1], example, options)
    if twin["verdict"] == "passed":
        return first | {"outcome": "caught"}
    word = "caught" if set(first["causes"]) - set(twin["causes"]) else "missed"
    return first | {"outcome": f"{word}, and its twin is {twin['verdict']}", "text": twin["text"]}


def work(path, kind, names, results):
    warnings.simplefilter("ignore")
    cases = runpy.run_path(str(path))["CASES"]
    os.chdir(tempfile.mkdtemp())
    for name in names:
        results.send(judged(kind, cases[name]))


def results_of(path, kind, names):
    """A worker sweeps case after case, and another takes over if it dies or hangs."""
    while names:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.Process(target=work, args=(path, kind, names, sender))
        worker.start()
        sender.close()
        with suppress(EOFError):
            while names and receiver.poll(HANG_SECONDS):
                yield names[0], receiver.recv()
                names = names[1:]
        worker.kill()
        if names:
            yield names[0], {"outcome": "died", "text": "", "seconds": 0, "framework": ""}
            names = names[1:]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("kind", choices=["right", "faults"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("-v", action="store_true", help="show the messages of wrong verdicts")
    options = parser.parse_intermixed_args()
    path = options.folder.resolve() / f"{options.kind}.py"
    names = options.names or list(runpy.run_path(str(path))["CASES"])
    tally, seconds = Counter(), {}
    for name, result in results_of(path, options.kind, names):
        tally[result["outcome"]] += 1
        seconds.setdefault(result["framework"], []).append(result["seconds"])
        print(f"{name}: {result['outcome']} ({result['seconds']:.1f} s)", flush=True)
        if options.v and result["outcome"] not in ("passed", "caught"):
            print(textwrap.indent(result["text"][:1500], "    "), flush=True)
    print(dict(tally), {key: f"{median(times):.2f} s" for key, times in seconds.items()})


if __name__ == "__main__":
    main()
