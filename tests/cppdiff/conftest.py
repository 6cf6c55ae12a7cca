import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

PROJECT = Path(__file__).with_name("project")
AWKWARD = 'a "project" \\ $x #1:2'


@dataclass
class Result:
    code: int
    printed: str
    cases: dict

    def status(self, name):
        return self.cases[name]["status"]

    def kinds(self, name):
        return {each["kind"] for each in self.cases[name]["findings"]} - {"note"}

    def said(self, name):
        findings = self.cases[name]["findings"]
        return "\n".join(each["message"] for each in findings if each["kind"] != "note")


@pytest.fixture(scope="session")
def opvet(tmp_path_factory):
    """Run the command as a user would. Cases are keyed by the last part of their id."""

    def run(*arguments, cwd=PROJECT, **variables):
        report = tmp_path_factory.mktemp("report") / "report.json"
        command = [sys.executable, "-m", "opvet", *map(str, arguments), "--json", report]
        environment = {**os.environ, "COLUMNS": "200", **variables}
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        cases = json.loads(report.read_text() or "{}").get("cases", []) if report.exists() else []
        named = {case["id"].rpartition("::")[2]: case for case in cases}
        return Result(done.returncode, done.stdout + done.stderr, named)

    return run


@pytest.fixture(scope="session")
def line_of():
    def find(file, text):
        lines = (PROJECT / "test" / file).read_text().splitlines()
        return f"{file}:{next(at for at, line in enumerate(lines, 1) if text in line)}"

    return find


@pytest.fixture
def awkward(tmp_path):
    """A folder whose name means something to shells, compilers and linkers."""
    (tmp_path / AWKWARD).mkdir()
    return tmp_path / AWKWARD


@pytest.fixture
def project(awkward):
    """Its settings name the mock libraries where they are, so that their builds are shared."""
    settings = (PROJECT / "opvet.toml").read_text()
    for name in ("mock", "left_only"):
        settings = settings.replace(f'"{name}"', json.dumps(str(PROJECT / name)))
    (awkward / "opvet.toml").write_text(settings)
    shutil.copy(PROJECT / "test/small.cpp", awkward)
    return awkward
