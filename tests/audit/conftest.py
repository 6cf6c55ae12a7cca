import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import warm

HERE = Path(__file__).parent


@dataclass
class Audited:
    code: int
    printed: str
    cases: list

    def mutants(self, subject):
        """By name, the advice for each survivor and None for each mutant that is killed."""
        return {
            case["details"]["fault"]: next((each["message"] for each in case["findings"]), None)
            for case in self.cases
            if case["details"].get("subject") == subject
        }

    def of(self, file):
        return replace(self, cases=[case for case in self.cases if case["id"].startswith(file)])

    def statuses(self):
        return {case["id"].rpartition("::")[2]: case["status"] for case in self.cases}

    def survivors(self, subject):
        return {name: advice for name, advice in self.mutants(subject).items() if advice}

    def missed_by(self, test):
        verdicts = (case["details"] for case in self.cases if case["details"])
        return {each["fault"] for each in verdicts if each["tests"].get(test) is False}

    def unscored(self):
        others = (case for case in self.cases if not case["details"])
        return {case["id"].partition("::")[2]: case["status"] for case in others}


@pytest.fixture
def audit(tmp_path_factory, monkeypatch):
    """Run the command in a copy of the samples, and require that it leaves them as they were."""
    folder = shutil.copytree(HERE / "samples", tmp_path_factory.mktemp("audit") / "my tests")
    shutil.copy(HERE.parents[1] / "examples/swish.c", folder)
    monkeypatch.chdir(folder)

    def files():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    def run(*arguments):
        before, report = files(), folder.with_name("report.json")
        done = warm.opvet("audit", *arguments, "--json", report)
        assert files() == before
        cases = json.loads(report.read_text())["cases"] if done.returncode != 2 else []
        return Audited(done.returncode, done.stdout + done.stderr, cases)

    return run
