"""Ascend C on the host: from an edit to its verdict, and the cost of the checks.

python benchmarks/ascend.py [edits] [checks] [audit] [fix]
"""

import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "ascend"
OPVET = [sys.executable, "-m", "opvet"]
ROUNDS = 5


def seconds(*commands):
    started = time.perf_counter()
    for command in commands:
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def after_edits(file, *commands):
    """The median, with a new line in `file` each time."""
    times = []
    for _ in range(ROUNDS):
        with Path(file).open("a") as source:
            source.write(f"// {time.time_ns()}\n")
        time.sleep(0.05)
        times.append(seconds(*commands))
    return statistics.median(times)


def edit_to_verdict():
    ours = [*OPVET, "kernel", "test_add.cpp", "-k", "After"]
    flags = shlex.split(subprocess.check_output([*OPVET, "kernel", "--cflags"], text=True))
    plain = ["g++", *flags, "test_add.cpp", "add.cpp", "-lgtest", "-lgtest_main", "-o", "plain"]
    print(f"first run, with an empty cache: {seconds(ours):.1f} s")
    print(f"unchanged: {statistics.median(seconds(ours) for _ in range(ROUNDS)):.2f} s")
    theirs = after_edits("add.cpp", plain, ["./plain", "--gtest_filter=*After*"])
    print(f"plain g++ build and run: {theirs:.2f} s")
    for compiler in ("clang++", "g++"):
        os.environ["OPVET_CXX"] = compiler
        seconds(ours)
        for file, what in (("add.cpp", "the kernel"), ("add.h", "a header of kernel and test")):
            took = after_edits(file, ours)
            print(f"{compiler}, edit {what}: {took:.2f} s, {theirs / took:.1f}x")
    del os.environ["OPVET_CXX"]


def cost_of_checks():
    shutil.copy(Path(__file__).with_name("ascend_large.cpp"), ".")
    shutil.copy(Path(__file__).with_name("ascend_loop.c"), ".")
    subprocess.run(["gcc", "-O2", "-fno-tree-vectorize", "ascend_loop.c", "-o", "loop"], check=True)
    # Each case reports its time by failing with it.
    subprocess.run([*OPVET, "kernel", "ascend_large.cpp", "--json", "r.json"], capture_output=True)
    loop = float(subprocess.check_output(["./loop"]))
    print(f"scalar loop over a million floats: {loop:.2f} ms of CPU time")
    for case in json.loads(Path("r.json").read_text())["cases"]:
        (finding,) = case["findings"]
        tile, took = re.search(r"tiles of (\d+): ([\d.]+) ms", finding["message"]).groups()
        print(f"launch, tiles of {tile}: {float(took):.1f} ms, {float(took) / loop:.1f}x the loop")


def audit():
    command = [*OPVET, "audit", "test_add.cpp::Add.AfterReview", "--json", "r.json"]
    took, faults = (
        after_edits("add.cpp", command),
        len(json.loads(Path("r.json").read_text())["cases"]),
    )
    print(f"audit of {faults} faults, with the edited kernel's build: {took:.2f} s")


def fix():
    command = [*OPVET, "kernel", "test_add.cpp", "--fix", "add.patch", "--ref", "numpy:add"]
    seconds(command)
    print(f"--fix, with the edited kernel's build: {after_edits('add.cpp', command):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OPVET_CACHE_DIR"] = f"{folder}/cache"
        os.chdir(shutil.copytree(EXAMPLE, f"{folder}/add"))
        parts = {"edits": edit_to_verdict, "checks": cost_of_checks, "audit": audit, "fix": fix}
        for name in sys.argv[1:] or parts:
            parts[name]()
