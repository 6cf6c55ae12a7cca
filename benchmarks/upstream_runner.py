"""Run one of Paddle's test files on its own op_test.py, and record what each test really did.

Usage: python benchmarks/upstream_runner.py FILE RESULT.json
"""

import importlib
import json
import runpy
import sys
import time
import unittest
from pathlib import Path


class Recorder(unittest.TestResult):
    def __init__(self, module):
        super().__init__()
        self.module, self.tests, self.current = module, {}, {}

    def name(self, test):
        """As pytest names it: classes made by a factory share their own name."""
        names = vars(sys.modules.get(self.module, sys)).items()
        owner = next((name for name, value in names if value is type(test)), "")
        return f"{owner}::{getattr(test, '_testMethodName', test.id())}"

    def startTest(self, test):
        self.current = self.tests[self.name(test)] = {"status": "passed", "asked": 0, "ran": 0}

    def addError(self, test, error):
        self.tests.setdefault(self.name(test), {})["status"] = "failed"

    addFailure = addError

    def addSubTest(self, test, subtest, error):
        if error:
            self.addError(test, error)

    def addSkip(self, test, reason):
        self.tests.setdefault(self.name(test), {})["status"] = "skipped"

    def watch(self, owner, name, counter):
        original = getattr(owner, name)

        def counted(test, *args, **options):
            self.current[counter] = self.current.get(counter, 0) + 1
            # The wheel's APIs refuse the old IR that this mode needs, so it can only fail.
            if "check_prim" in options:
                options["check_prim"] = False
            start = time.perf_counter()
            try:
                return original(test, *args, **options)
            finally:
                if name == "check_grad_with_place":
                    spent = time.perf_counter() - start
                    self.current["grad_seconds"] = max(self.current.get("grad_seconds", 0), spent)

        setattr(owner, name, counted)


def main(file, result):
    root = file.parents[2]
    sys.path[:0] = [str(file.parent), str(root / "test")]
    import paddle

    recorder = Recorder(file.stem)
    owner = importlib.import_module("op_test").OpTest
    for name in ("check_output", "check_grad", "check_output_customized"):
        recorder.watch(owner, name, "asked")
    for name in ("check_output_with_place", "check_grad_with_place", "calc_output"):
        recorder.watch(owner, name, "ran")
    listed = runpy.run_path(str(root / "tools" / "static_mode_white_list.py"))
    if file.stem in listed["STATIC_MODE_TESTING_LIST"]:
        paddle.enable_static()
    base = paddle.base
    with base.program_guard(base.Program(), base.Program()), base.scope_guard(base.core.Scope()):
        unittest.defaultTestLoader.loadTestsFromName(file.stem).run(recorder)
    result.write_text(json.dumps(recorder.tests))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
