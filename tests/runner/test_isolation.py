"""Whatever one case does to its process costs that case alone."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from commands import OPVET, is_gone, kinds, run, wait_until, write

MISHAPS = """
    import os, signal, sys, pytest
    def test_exits(): print("CLUE"); os._exit(0)
    def test_real_time_signal(): os.kill(os.getpid(), signal.SIGRTMIN + 1)
    def test_loud():
        sys.stdout.write("x" * 2**24 + "the end")
        assert False
    def test_forks():
        if child := os.fork():
            os.waitpid(child, 0)
            assert False
    @pytest.fixture
    def fatal():
        yield
        os.abort()
    def test_dies_in_teardown(fatal): assert False
    def test_quiet(): print("unseen")
"""
THREAD_POOL = """
    import pytest
    from concurrent.futures import ThreadPoolExecutor
    POOL = ThreadPoolExecutor(1)
    POOL.submit(int).result()
    @pytest.fixture(autouse=True)
    def uses_pool(): POOL.submit(int).result()
"""


def test_each_mishap_fails_its_own_case_and_shows_what_it_printed():
    done = run(write("test_a.py", MISHAPS), "--timeout", "inf")
    assert {name: kinds(case) for name, case in done.cases.items()} == {
        "test_exits": ["crash"],
        "test_real_time_signal": ["crash"],
        "test_loud": ["assertion"],
        "test_forks": ["assertion"],
        "test_dies_in_teardown": ["assertion", "crash"],
        "test_quiet": [],
    }
    assert done.cases["test_real_time_signal"]["findings"][0]["cause"] == "SIGRTMIN+1"
    assert done.cases["test_loud"]["output"].endswith("the end")
    assert "line 15 in fatal" in done.cases["test_dies_in_teardown"]["output"]
    assert "CLUE" in done.stdout
    assert len(done.stdout) < 20_000
    assert "unseen" not in done.stdout + str(done.report)


def test_threads_that_a_conftest_started_are_there_for_the_cases_which_are_still_isolated():
    write("conftest.py", THREAD_POOL)
    done = run(write("test_a.py", "import os\ndef test_a(): os._exit(0)\ndef test_b(): pass"))
    assert done.statuses == {"test_a": "failed", "test_b": "passed"}


def test_a_parallel_operator_in_a_conftest_does_not_make_cases_hang():
    parallel = "torch.ones(2**20).tanh()"
    write("conftest.py", f"import torch; {parallel}")
    write("test_a.py", f"import torch\ndef test_a(): {parallel}")
    assert run(".", env=os.environ | {"OMP_NUM_THREADS": "2"}).statuses == {"test_a": "passed"}


def test_a_variable_that_a_file_sets_before_an_import_is_set_before_that_import():
    source = """
        import os, sys
        if "numpy" not in sys.modules:
            os.environ["SET_IN_TIME"] = "1"
        import numpy
        def test_{}(): assert os.environ["SET_IN_TIME"]
    """
    write("test_a.py", source.format("first"))
    write("test_b.py", "import numpy\ndef test_plain(): pass")
    write("test_c.py", source.format("after_a_file_that_needs_numpy"))
    assert list(run(".").statuses.values()) == ["passed"] * 3


def test_the_reason_why_an_import_ended_is_shown_on_any_terminal():
    write("test_a.py", "raise SystemExit('needs a GPU \\u7b97' + chr(0x5B50))")
    done = run(".", env=os.environ | {"PYTHONIOENCODING": "latin-1"})
    assert done.returncode == 1
    assert r"needs a GPU \u7b97\u5b50" in done.stdout


def test_a_killed_worker_costs_one_case_of_its_file():
    source = """
        import os, time
        def test_a(): pass
        def test_kills(): os.kill(os.getppid(), 9); time.sleep(60)
        def test_b(): pass
    """
    done = run(write("test_a.py", source), "-n", "2")
    assert done.statuses == {"test_a": "passed", "test_kills": "failed", "test_b": "passed"}
    assert done.report["complete"]


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_nothing_outlives_the_command(number, tmp_path):
    source = """
        import os, pathlib, subprocess, time
        def test_a():
            pathlib.Path("new").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
            os.rename("new", "pid")
            time.sleep(600)
    """
    (scratch := tmp_path / "scratch").mkdir()
    command = [*OPVET, "run", write("test_a.py", source), "--junit", "r.xml"]
    process = subprocess.Popen(
        command,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    wait_until(Path("pid").exists)
    assert list(scratch.glob("opvet-*"))
    process.send_signal(number)
    assert process.wait(60) == (130 if number == signal.SIGHUP else -number)
    wait_until(lambda: is_gone(Path("pid").read_text()) and not list(scratch.glob("opvet-*")))
    assert Path("r.xml").exists() == (number == signal.SIGHUP)


def test_a_kernel_keeps_its_threads_when_workers_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    write("k.c", '#include <stdlib.h>\nvoid f(int* y) { *y = !getenv("OMP_NUM_THREADS"); }')
    source = """
        import os
        from opvet.native import Kernel, Out
        def test_a(): assert os.environ["OMP_NUM_THREADS"] and Kernel("k.c", "f")(Out((1,), "i4"))
    """
    assert run(write("test_a.py", source), "-n", "2").statuses == {"test_a": "passed"}


def test_a_file_that_is_imported_early_waits_its_turn_and_keeps_its_output_apart():
    first = """
        import os, time
        def test_a():
            print("of a")
            while not os.path.exists("imported"): time.sleep(0.01)
            time.sleep(0.2)
            os.mkdir("a ran")
            assert False
    """
    second = "import os\nprint('of b'); os.mkdir('imported')\ndef test_b(): os.rmdir('a ran')"
    done = run(write("test_a.py", first), write("test_b.py", second))
    assert done.statuses == {"test_a": "failed", "test_b": "passed"}
    assert done.cases["test_a"]["output"] == "of a"
