"""Writing, merging and opening a report of 20,000 cases, and a command's own start-up."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from selenium import webdriver

import opvet
from opvet.report.html import html_text
from opvet.report.stored import Report, json_text
from opvet.suite import Case

CASES = 20_000
TOY = [sys.executable, "-c", "import toy_suite; toy_suite.app()"]


def timed(label, job, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        job()
        times.append(time.perf_counter() - started)
    print(f"| {label} | {min(times):.2f} s |", flush=True)


def failure():
    try:
        opvet.assert_close(*np.random.default_rng(0).standard_normal((2, 64, 1000)))
    except opvet.Mismatch as mismatch:
        return mismatch.findings


def pages(browser):
    findings = failure()
    for failed in (CASES // 10, CASES):
        cases = [
            Case(f"test_{at // 20}.py::test_{at}", "failed", 0.01, findings)
            if at < failed
            else Case(f"test_{at // 20}.py::test_{at}", "passed", 0.01, [])
            for at in range(CASES)
        ]
        report, page = Report(cases, "run"), Path("report.html")
        timed(f"{failed:,} failures: writing", lambda: page.write_text(html_text(report, [])))  # noqa: B023
        size = page.stat().st_size / 1e6
        timed(f"opening {size:.0f} MB", lambda: browser.get(page.resolve().as_uri()))  # noqa: B023
        timed("a search", lambda: browser.execute_script("choose('search', 'test_77')"), 1)
        Path("report.json").write_text(json_text(report))
        timed(
            "`opvet merge --html`",
            command(sys.executable, "-m", "opvet", "merge", "report.json", "--html", "merged.html"),
        )


def command(*words):
    return lambda: subprocess.run(words, capture_output=True)


if __name__ == "__main__":
    options = webdriver.ChromeOptions()
    options.add_argument("--headless")
    options.add_argument("--no-sandbox")
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with tempfile.TemporaryDirectory() as folder, webdriver.Chrome(options, service) as browser:
        shutil.copy(Path(__file__).parents[1] / "tests" / "toy_suite.py", folder)
        os.chdir(folder)
        pages(browser)
        many = [f"{at // 20}::pass{at}" for at in range(CASES)]
        timed("a command with one empty case", command(*TOY, "a::pass"), 9)
        timed("the same, with `--html`", command(*TOY, "a::pass", "--html", "r.html"), 9)
        timed("20,000 empty cases", command(*TOY, *many), 1)
        timed("the same on two workers", command(*TOY, *many, "-n", "2"), 1)
