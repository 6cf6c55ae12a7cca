"""`opvet run` on one worker and on two, then a simulation of more from the measured times."""

import argparse
import heapq
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path


def run(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        report, started = Path(folder, "report.json"), time.monotonic()
        command = [sys.executable, "-m", "opvet", "run", *arguments, "--json", report]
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
    parser.add_argument("files", nargs="+", help="Python test files")
    paths = parser.parse_args().files
    start, _ = run(paths[0], "-k", "no_such_case")
    listing = run(*paths, "-k", "no_such_case")[0] - start
    (serial, cases), (parallel, again) = run(*paths), run(*paths, "-n", "2")
    same = sum(
        (one["id"], one["status"]) == (other["id"], other["status"])
        for one, other in zip(cases, again, strict=True)
    )
    print(f"{len(paths)} files, {len(cases):,} cases, {same:,} with the same status on two workers")
    print(f"One worker {serial:.1f} s, two {parallel:.1f} s: {serial / parallel:.2f}x")

    files = defaultdict(list)
    for case in cases:
        files[case["id"].partition("::")[0]].append(case["seconds"])
    # What the cases do not account for: each file's second import, and pytest's own work.
    overhead = (serial - start - listing - sum(map(sum, files.values()))) / len(files)
    in_order = [sum(times) + overhead for times in files.values()]
    most_cases_first = [sum(it) + overhead for it in sorted(files.values(), key=len, reverse=True)]
    print(
        f"Starting {start:.1f} s, listing {listing:.1f} s, the longest file {max(in_order):.1f} s"
    )
    for copies in (1, 16):
        whole = start + copies * (serial - start)
        print(f"\n{copies * len(files):,} files, {whole:,.0f} s in one process")
        print("| Cores | `-n` | `--shard` |\n|--:|--:|--:|")
        queue = [seconds for seconds in most_cases_first for _ in range(copies)]
        dealt = [seconds + listing / len(files) for seconds in in_order] * copies
        for cores in (2, 4, 8, 16, 32, 64):
            workers = start + copies * listing + last_to_finish(queue, cores)
            shards = start + max(sum(dealt[at::cores]) for at in range(cores))
            print(f"| {cores} | {whole / workers:.1f}x | {whole / shards:.1f}x |")


if __name__ == "__main__":
    main()
