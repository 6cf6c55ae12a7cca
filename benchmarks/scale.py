"""A command on one worker and on several, then a simulation of more from the measured times."""

import argparse
import heapq
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median


def run(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        report, started = Path(folder, "report.json"), time.monotonic()
        command = [sys.executable, "-m", "opvet", *arguments, "--json", report]
        subprocess.run(command, capture_output=True)
        return time.monotonic() - started, json.loads(report.read_text())["cases"]


def last_to_finish(times, workers):
    """Each file goes to the worker that is free first."""
    ends = [0.0] * workers
    for seconds in times:
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", default="2", help="the counts to measure, such as 2,4,8")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="such as: run FILE...")
    options = parser.parse_args()
    command, nothing = options.command, ("-k", "no_such_case")
    run(*command, *nothing)
    # Every worker starts pytest and finds the cases. A Python file is imported only when it runs.
    start = run(*command[:2] if command[0] == "run" else command, *nothing)[0]
    serial, cases = run(*command)
    measured = {}
    for workers in options.workers.split(","):
        seconds, again = run(*command, "-n", workers)
        same = sum(
            (one["id"], one["status"]) == (other["id"], other["status"])
            for one, other in zip(cases, again, strict=True)
        )
        measured[int(workers)] = f"{serial / seconds:.2f}x"
        print(f"-n {workers}: {seconds:.1f} s, {same:,} of {len(cases):,} statuses the same")

    # The first case pays for loading a framework, and does so in every worker.
    warming = max(0, cases[0]["seconds"] - median(case["seconds"] for case in cases))
    cases[0]["seconds"] -= warming
    start += warming
    groups = defaultdict(list)
    for case in cases:
        group = case["id"] if command[0] == "catalog" else case["id"].partition("::")[0]
        groups[group].append(case["seconds"])
    # What the cases do not account for: a file's import, and pytest's own work.
    overhead = (serial - start - sum(map(sum, groups.values()))) / len(groups)
    in_order = [sum(times) + overhead for times in groups.values()]
    print(f"Starting {start:.1f} s, longest group {max(in_order):.1f} s")
    for copies in (1, 16):
        whole = start + copies * (serial - start)
        print(f"\n{copies * len(groups):,} groups, {whole:,.0f} s in one process")
        print("| Cores | `-n`, measured | `-n`, simulated | `--shard`, simulated |")
        queue = in_order * copies
        for cores in (2, 4, 8, 16, 32, 64):
            workers = start + last_to_finish(queue, cores)
            shards = start + max(sum(queue[at::cores]) for at in range(cores))
            real = measured.get(cores, "") if copies == 1 else ""
            dealing = "" if command[0] == "catalog" else f"{whole / shards:.1f}x"
            print(f"| {cores} | {real} | {whole / workers:.1f}x | {dealing} |")


if __name__ == "__main__":
    main()
