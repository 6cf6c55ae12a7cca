"""Whatever plain pytest collects, skips, marks, warns of or fails, `opvet run` does too."""

import json
import os
import sys
from pathlib import Path

import pytest
from commands import call, kinds, run, write

PROJECT = {
    "pytest.ini": """
        [pytest]
        addopts = --doctest-modules --strict-markers -m "not manual" -p no:xdist
        python_files = test_*.py check_*.py
        norecursedirs = attic
        xfail_strict = true
        markers =
            slow: needs --slow
            manual: never
            needs(name): a device
    """,
    "conftest.py": """
        import json, os, pytest
        collect_ignore = ["test_ignored.py"]
        heard = {}

        def pytest_addoption(parser):
            parser.addoption("--slow", action="store_true")

        def pytest_generate_tests(metafunc):
            if "size" in metafunc.fixturenames:
                metafunc.parametrize("size", [1, 2])

        def pytest_collection_modifyitems(config, items):
            for item in items:
                if "slow" in item.keywords and not config.getoption("slow"):
                    item.add_marker(pytest.mark.skip(reason="slow"))
                if any(mark.args == ("npu",) for mark in item.iter_markers("needs")):
                    item.add_marker(pytest.mark.xfail(reason="no npu"))
                if "strict" in getattr(item, "fixturenames", ()):
                    item.add_marker(pytest.mark.filterwarnings("error"))
            items[:] = [item for item in items if item.name != "test_dropped"]

        def pytest_collect_file(file_path, parent):
            if file_path.suffix == ".sums":
                return Sums.from_parent(parent, path=file_path)

        class Sums(pytest.File):
            def collect(self):
                return [Sum.from_parent(self, name=it) for it in self.path.read_text().split()]

        class Sum(pytest.Item):
            def runtest(self):
                assert eval(self.name)

        @pytest.fixture
        def strict(): pass

        def pytest_runtest_logreport(report):
            if not report.passed or report.when == "call":
                outcome = "known" if hasattr(report, "wasxfail") else report.outcome
                heard.setdefault(report.nodeid, []).append(outcome)

        def pytest_collectreport(report):
            if not report.passed:
                heard[report.nodeid] = [report.outcome]

        def pytest_warning_recorded(warning_message, nodeid):
            heard.setdefault(nodeid, []).append("warned")

        def pytest_sessionfinish():
            with open("heard.json", "w") as file:
                json.dump(heard, file)
    """,
    "test_marks.py": """
        import warnings, pytest
        def test_sizes(size): assert size == 1
        @pytest.mark.slow
        def test_slow(): assert False
        @pytest.mark.manual
        def test_manual(): assert False
        @pytest.mark.needs("npu")
        def test_npu(): assert False
        @pytest.mark.xfail
        def test_passes_unexpectedly(): pass
        def test_dropped(): assert False
        def test_warns(): warnings.warn("mind")
        def test_strictly(strict): warnings.warn("mind")
        def test_returns(): return 1 == 2
        def test_misspelt_fixture(tmp_pth): pass
        def test_builtins(cache, tmp_path, capfd, caplog, record_property):
            record_property("odd", object())
        def test_exits(): raise SystemExit(0)
        class TestUncollected:
            def __init__(self): pass
            def test_never(self): assert False
        if __name__ == "__main__":
            test_returns()
    """,
    "test_ignored.py": "def test_a(): assert False",
    "attic/test_old.py": "def test_a(): assert False",
    "test_skipped.py": "import pytest; pytest.importorskip('no_such_module')",
    "test_broken.py": "import no_such_module",
    "cases.sums": "1+1==2 1+1==3",
    "documented.py": "def double(x):\n    '''\n    >>> double(2)\n    5\n    '''\n    return 2 * x",
    "own/op_test.py": "MINE = 1",
    "own/check_own.py": "import op_test\ndef test_own(): assert op_test.MINE",
    "package/__init__.py": "",
    "package/conftest.py": """
        import pytest
        @pytest.fixture(scope="module")
        def leaky():
            yield 1
            raise OSError
        def pytest_runtest_setup(item):
            if item.function.__doc__:
                pytest.skip("documented")
    """,
    "package/test_unit.py": """
        import unittest
        def test_documented(): "Words."
        class TestUnit(unittest.TestCase):
            @unittest.expectedFailure
            def test_expected(self): self.fail()
            @unittest.skip("later")
            def test_later(self): pass
        def test_first(leaky): pass
        def test_last(leaky): pass
    """,
}


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_varied_project_gets_the_outcomes_that_pytest_gives_it(workers):
    for name, text in PROJECT.items():
        write(name, text)
    options = ["--slow"] if workers == "2" else []
    call(sys.executable, "-m", "pytest", "--continue-on-collection-errors", *options)
    plain = json.loads(Path("heard.json").read_text())
    done = run(".", "-n", workers, "--", *options)
    assert len(plain) > 20
    assert plain.pop("") == ["warned"]
    assert "TestUncollected" in done.stdout
    order = ["failed", "known", "skipped", "passed"]
    expected = {
        case: (min(set(heard) - {"warned"}, key=order.index), "warned" in heard)
        for case, heard in plain.items()
    }
    cases = done.report["cases"]
    assert {it["id"]: (it["status"], "warning" in kinds(it)) for it in cases} == expected
    assert (done.returncode, done.report["complete"]) == (1, True)


@pytest.mark.parametrize(
    ("conftest", "words"),
    [
        ("import sys; sys.exit(0)", "ended pytest"),
        ("import os; os._exit(0)", "exit status 0"),
        ("def pytest_sessionfinish(session): session.exitstatus = 1", "set pytest's status to 1"),
        ("import pytest\ndef pytest_runtest_call(): pytest.exit('enough', 0)", "enough"),
    ],
)
def test_a_conftest_cannot_turn_a_run_green(conftest, words):
    write("conftest.py", conftest)
    done = run(write("test_a.py", "def test_a(): pass"))
    assert (done.returncode != 0, done.report["ok"]) == (True, False)
    assert words in done.stdout + done.stderr


def test_a_run_in_which_all_was_skipped_has_not_passed():
    done = run(write("test_a.py", "import pytest\npytest.importorskip('no_such_module')"))
    assert (done.returncode, done.report["ok"]) == (1, False)
    assert "nothing was checked" in done.stdout


def test_last_failed_and_exit_first_work_across_files():
    write("test_a.py", "def test_a(): pass\ndef test_b(): assert 0\ndef test_c(): assert 0")
    write("test_d.py", "def test_d(): pass")
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    first = run(".", "--", "-x", env=environment)
    assert first.statuses == {"test_a": "passed", "test_b": "failed"}
    assert first.report["complete"] is False
    assert run(".", "--lf", env=environment).statuses == {"test_b": "failed"}


def test_a_files_process_ends_as_a_pytest_process_would():
    write("pytest.ini", "[pytest]\nfilterwarnings = error\ntestpaths = tests")
    conftest = """
        import pytest
        @pytest.fixture(scope="session", autouse=True)
        def data(tmp_path_factory): tmp_path_factory.mktemp("data", numbered=False)
        def pytest_terminal_summary(terminalreporter): terminalreporter.write_line("A TABLE")
    """
    tidy = """
        import atexit, os, tempfile
        results, scratch = open("results", "w"), tempfile.TemporaryDirectory(dir="tests")
        atexit.register(os.mkdir, "exited")
        def test_a(): results.write("kept")
    """
    leaky = """
        import gc
        gc.disable()
        def test_b():
            cycle = [open(__file__)]
            cycle.append(cycle)
    """
    for name, text in {"conftest": conftest, "test_a": tidy, "test_b": leaky}.items():
        write(f"tests/{name}.py", text)
    done = run("-n", "2")
    assert done.statuses == {"test_a": "passed", "test_b": "passed", "(exit)": "failed"}
    assert (Path("results").read_text(), Path("exited").exists()) == ("kept", True)
    assert not list(Path("tests").glob("tmp*"))
    assert "A TABLE" in done.stdout


def test_a_try_that_a_plugin_runs_again_is_no_case_of_its_own():
    conftest = """
        from _pytest.runner import runtestprotocol
        def pytest_runtest_protocol(item, nextitem):
            for report in runtestprotocol(item, log=False, nextitem=nextitem):
                report.outcome = "rerun" if report.failed else report.outcome
                item.ihook.pytest_runtest_logreport(report=report)
    """
    write("conftest.py", conftest)
    cases = run(write("test_a.py", "def test_a(): assert 0")).report["cases"]
    assert [case["status"] for case in cases] == ["failed"]
