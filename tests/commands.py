"""Drive the command line as a user would."""

import json
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

OPVET = [sys.executable, "-m", "opvet"]


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text))
    return name


def call(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def toy():
    """A command that runs a `Suite`, as most do."""
    shutil.copy(Path(__file__).with_name("toy_suite.py"), ".")
    return [sys.executable, "-c", "import toy_suite; toy_suite.app()"]


def results(report):
    """Everything in a report's cases that does not depend on timing."""
    return [case | {"seconds": 0} for case in json.loads(Path(report).read_text())["cases"]]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def run(*arguments, **options):
    """`opvet run`: what it printed, with its report as `.report` and its cases as `.cases`."""
    done = call(*OPVET, "run", "--json", "out/report.json", *arguments, **options)
    done.report = json.loads(Path("out/report.json").read_text())
    done.cases = {case["id"].rpartition("::")[2]: case for case in done.report["cases"]}
    done.statuses = {name: case["status"] for name, case in done.cases.items()}
    return done


def kinds(case):
    return [finding["kind"] for finding in case["findings"]]


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True
