"""Time `opvet diff` beside building each file plainly for both libraries.

    python benchmarks/cpp_diff.py FOLDER [--sample 7] [--exclude PATTERN] [--edit NAME]

FOLDER holds comparison tests, and is not changed. The plain build is that of a CMake project with
one program for each file and library: g++ compiles the file, and whatever sources lie in the
project's src/, then links the program and has it list its cases. It runs no case, and gives up on a
file that does not compile. It is timed on a fixed sample of the files, evenly spaced by their
likely cost, and scaled up on the assumption that it would keep every core busy. opvet is timed on
all the files. With two cores, PaddleCppAPITest takes about three minutes.
"""

import argparse
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import mean, median

from opvet.cppdiff.backends import DiffSettings, find_backend
from opvet.cppdiff.sources import find_sources

CORES = len(os.sched_getaffinity(0))


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def tree_memory(pid):
    """Return the proportional set size of a process and its descendants, in bytes."""
    try:
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        tasks = Path(f"/proc/{pid}/task").glob("*/children")
        children = [child for task in tasks for child in task.read_text().split()]
        return 1024 * int(re.search(r"Pss: +(\d+)", rollup)[1]) + sum(map(tree_memory, children))
    except (OSError, TypeError):
        return 0


def timed(command, *, watch=False, **options):
    """Run a command, and return its wall seconds, CPU seconds and peak memory."""
    wall, cpu, peak = time.monotonic(), cpu_seconds(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(list(map(str, command)), **quiet, **options)
    while watch and process.poll() is None:
        peak = max(peak, tree_memory(process.pid))
        time.sleep(0.5)
    process.wait()
    return time.monotonic() - wall, cpu_seconds() - cpu, peak


class Plain:
    """The plain build for one library."""

    def __init__(self, name, root, scratch):
        self.backend, self.scratch = find_backend(name, DiffSettings(), []), scratch
        folders = [*self.backend.include, root, root / "src"]
        self.flags = ["-std=c++20", "-w", *self.backend.switch, *(f"-I{x}" for x in folders)]
        sources = sorted(root.glob("src/*.cpp"))
        self.objects = [scratch / f"{name}-{each.stem}.o" for each in sources]
        self.support = sum(map(self.compile, sources, self.objects))

    def compile(self, source, output):
        output.unlink(missing_ok=True)
        return timed(["g++", *self.flags, "-c", source, "-o", output])[1]

    def file(self, source):
        """Return the CPU seconds to compile a file and, if that works, to link and start it."""
        output, program = self.scratch / "test.o", self.scratch / "test"
        seconds = self.compile(source, output)
        if output.exists():
            libraries = ["-Wl,--no-as-needed", *self.backend.link, "-lgtest", "-pthread"]
            seconds += timed(["g++", output, *self.objects, *libraries, "-o", program])[1]
            seconds += timed([program, "--gtest_list_tests"])[1] if program.exists() else 0
        return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sample", type=int, default=7, help="files to build plainly")
    parser.add_argument("--exclude", default="^$", help="a regular expression for paths")
    parser.add_argument("--edit", help="the name of a file to edit and rerun; default: the sample")
    options = parser.parse_args()
    folder = options.folder.resolve()
    root = next(
        (x for x in (folder, *folder.parents) if (x / "src/file_manager.h").exists()), folder
    )
    sources = [x for x in find_sources([str(folder)], []) if not re.search(options.exclude, x.path)]
    files = [Path(source.path) for source in sources]
    # The cost depends on whether torch/ headers are included, and then on the length.
    sources.sort(key=lambda x: ("<torch/" in x.files[0].code, len(x.files[0].code)))
    count = min(options.sample, len(files))
    sample = [Path(sources[int((at + 0.5) * len(files) / count)].path) for at in range(count)]
    edited = [x for x in files if x.name == options.edit] if options.edit else sample
    if not edited:
        parser.error(f"No test file is named {options.edit}.")

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        environment = {**os.environ, "OPVET_CACHE_DIR": str(scratch / "cache")}

        def opvet(*arguments, watch=False):
            command = [sys.executable, "-m", "opvet", "diff", *arguments]
            return timed(command, watch=watch, cwd=scratch, env=environment)

        wall, cpu, peak = opvet(*files, "--json", "report.json", watch=True)
        cases = json.loads((scratch / "report.json").read_text())["cases"]
        print(
            f"{len(files)} files, {len(cases)} cases: {dict(Counter(x['status'] for x in cases))}"
        )
        print(f"cold: {wall:.1f} s, {cpu:.1f} s of CPU, {peak / 2**30:.2f} GiB at most")
        print("unchanged: {:.1f} s, {:.1f} s of CPU".format(*opvet(*files)[:2]))

        builds = [Plain(each, root, scratch) for each in ("torch", "paddle")]
        plain = {path: [x.file(path) for x in builds] for path in dict.fromkeys(sample + edited)}
        alone = len(files) * mean(sum(plain[path]) for path in sample)
        support = sum(build.support for build in builds)
        for title, total in (
            ("src/ compiled for each file", alone + len(files) * support),
            ("src/ compiled once", alone + support),
        ):
            print(
                f"plain, from {len(sample)} files, {title}: {total:.0f} s of CPU; "
                f"{total / cpu:.1f}x the CPU, {total / CORES / wall:.1f}x the time"
            )

        for path in edited:
            copy = Path(shutil.copy(path, scratch))
            arguments = (copy, "-I", path.parent, "-I", root)
            opvet(*arguments)
            rerun = median(opvet(*arguments)[0] for _ in range(3))
            with copy.open("a") as file:
                file.write("\nTEST(Added, Case) { EXPECT_EQ(1 + 1, 2); }\n")
            wall, cpu, _ = opvet(*arguments)
            print(
                f"{path.name}: unchanged {rerun:.2f} s; edited {wall:.2f} s, {cpu:.2f} s of CPU; "
                f"plain {sum(plain[path]):.1f} s in turn ({sum(plain[path]) / wall:.1f}x), "
                f"{max(plain[path]):.1f} s side by side ({max(plain[path]) / wall:.1f}x)"
            )


if __name__ == "__main__":
    main()
