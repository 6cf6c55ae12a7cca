"""`opvet run` and the pytest plugin, driven as a user would drive them."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from commands import OPVET, call, kinds, run, write

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "examples" / "test_diagonal_op.py").read_text()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_file_written_as_paddles_guide_prescribes_passes_unchanged():
    source = """
        import unittest

        import numpy as np
        import paddle
        from op_test import OpTest


        class TestCumsumOp(OpTest):
            def setUp(self):
                self.op_type, self.python_api = "cumsum", paddle.cumsum
                self.init_config()
                x = np.random.default_rng(0).normal(size=self.shape)
                self.inputs, self.attrs = {"X": x}, {"axis": self.axis}
                self.outputs = {"Out": x.cumsum(self.axis)}

            def init_config(self):
                self.shape, self.axis = (9, 12), 0

            def test_check_output(self):
                self.check_output(check_pir=True)

            def test_check_grad(self):
                self.check_grad(["X"], "Out", check_pir=True)


        class TestCumsumOpLastAxis(TestCumsumOp):
            def init_config(self):
                self.shape, self.axis = (3, 5, 7), -1


        class TestCumsumApi(unittest.TestCase):
            def test_program(self):
                paddle.enable_static()
                with paddle.static.program_guard(paddle.static.Program()):
                    out = paddle.cumsum(paddle.static.data("x", [3], "float64"))
                    got = paddle.static.Executor().run(feed={"x": np.ones(3)}, fetch_list=[out])
                np.testing.assert_array_equal(got[0], [1, 2, 3])


        if __name__ == "__main__":
            paddle.enable_static()
            unittest.main()
    """
    write("test_cumsum_op.py", source)
    assert "5 passed" in call(sys.executable, "-m", "pytest", "test_cumsum_op.py").stdout
    assert "5 passed" in call(*OPVET, "run", "test_cumsum_op.py").stdout


def test_an_optest_runs_under_plain_python():
    assert "Ran 4 tests" in (done := call(sys.executable, write("test_op.py", EXAMPLE))).stderr
    assert done.returncode == 0


def test_a_lone_paddle_file_gets_its_helpers_and_static_mode_but_keeps_its_own_modules():
    imports = """
        import gradient_checker, testsuite
        from decorator_helper import prog_scope
        from op import Operator
        from utils import MINE
        from paddle.base.tests.unittests.op_test import OpTest

        class TestApi(unittest.TestCase):
            def test_static(self):
                paddle.static.data("x", [2])
    """
    write("utils.py", "MINE = 1")
    write("test_op.py", EXAMPLE.replace("from opvet import OpTest", textwrap.dedent(imports)))
    assert "5 passed" in call(sys.executable, "-m", "pytest", "test_op.py").stdout
    assert "5 passed" in call(*OPVET, "run", "test_op.py").stdout


def test_a_paddle_checkout_runs_as_under_its_own_runner():
    write("test/legacy_test/op_test.py", "raise SystemExit('the original')")
    write("test/white_list.py", "")
    write("tools/static_mode_white_list.py", "STATIC_MODE_TESTING_LIST = ['test_a']")
    for name, static in (("a", True), ("b", False)):
        source = f"""
            import unittest, paddle, op_test, white_list
            class TestMixin:
                def test_{name}(self):
                    assert paddle.in_dynamic_mode() != {static}
            class TestZ(unittest.TestCase):
                def test_later(self):
                    paddle.enable_static()
            class TestA(TestMixin, unittest.TestCase):
                pass
        """
        write(f"test/legacy_test/test_{name}.py", source)
    done = run("test/legacy_test")
    assert (done.returncode, done.statuses) == (
        0,
        dict.fromkeys(["test_a", "test_b", "test_later"], "passed"),
    )


def test_flags_set_before_the_imports_hold_for_that_file_alone():
    source = """
        import os; {setting}
        import paddle
        def test_{name}(): assert paddle.base.core.globals()["FLAGS_check_nan_inf"] == {on}
    """
    for name, on in zip("abc", (False, True, False), strict=True):
        setting = "os.environ['FLAGS_check_nan_inf'] = '1'" * on
        write(f"test_{name}.py", source.format(name=name, setting=setting, on=on))
    assert run(".").returncode == 0


def test_a_file_that_only_resembles_paddles_is_run_as_it_is():
    write("op_test.py", "")
    source = """
        import sys
        def test_z_loop_test(): sys.first = True
        def test_a(): assert sys.first and "pad" "dle" not in sys.modules
    """
    write("crop_test.py", source)
    assert run(".").statuses == {"test_z_loop_test": "passed", "test_a": "passed"}


def test_a_mode_that_did_not_run_is_reported():
    source = EXAMPLE.replace("check_output(check_pir=True", "check_output(check_cinn=True")
    done = run(write("test_op.py", source), "--device", "cpu")
    assert (done.returncode, done.cases["test_output"]["status"]) == (0, "passed")
    assert kinds(done.cases["test_output"]) == ["not-run"]


MIXED = """
    import os, time, unittest, numpy as np, opvet, pytest
    def test_passes(): opvet.assert_close(np.ones(2), np.ones(2))
    def test_wrong(): opvet.assert_close(np.ones(2), np.zeros(2))
    def test_vacuous(): opvet.assert_close(np.ones(2), np.ones(2), atol=5)
    def test_crashes(): os.abort()
    def test_hangs(): time.sleep(600)
    def test_asserts(): assert 1 == 2, "[red]text[/red] 中文"
    def test_raises(): raise KeyError("k")
    def test_misuse(): opvet.check_grad(np.exp, np.ones(2))
    @pytest.mark.skip(reason="later")
    def test_skipped(): pass
    @pytest.mark.xfail(reason="listed")
    def test_known(): assert 0
    @pytest.fixture
    def leaky():
        yield
        raise OSError("in teardown")
    def test_leaks(leaky): pass
    class TestParts(unittest.TestCase):
        def test_subtests(self):
            for number in (1, 2):
                with self.subTest(number):
                    self.assertEqual(number, 2)
    @pytest.mark.parametrize("name", ["a::b"])
    def test_last(name): pass
"""


@pytest.mark.parametrize("workers", ["1", "2"])
def test_each_case_gets_its_status_and_a_crash_or_hang_costs_one(workers):
    done = run(write("test_mixed.py", MIXED), "--timeout", "2", "-n", workers)
    assert done.returncode == 1
    assert {name: (case["status"], *kinds(case)) for name, case in done.cases.items()} == {
        "test_passes": ("passed",),
        "test_wrong": ("failed", "value"),
        "test_vacuous": ("inconclusive", "unchecked"),
        "test_crashes": ("failed", "crash"),
        "test_hangs": ("failed", "timeout"),
        "test_asserts": ("failed", "assertion"),
        "test_raises": ("failed", "error"),
        "test_misuse": ("failed", "usage"),
        "test_skipped": ("skipped", "not-run"),
        "test_known": ("known", "known"),
        "test_leaks": ("failed", "error"),
        "test_subtests": ("failed", "assertion"),
        "b]": ("passed",),
    }


def test_cases_are_selected_by_keyword_or_id_and_text_stays_text():
    write("test_mixed.py", MIXED)
    assert run("test_mixed.py", "-k", "passes or skipped").returncode == 0
    assert list(run("test_mixed.py::TestParts::test_subtests").cases) == ["test_subtests"]
    assert "[red]text[/red] 中文" in call(*OPVET, "run", "test_mixed.py::test_asserts").stdout


def test_files_do_not_share_state_and_a_broken_one_costs_only_itself():
    for name in "ab":
        write(
            f"test_{name}.py",
            f"import os\ndef test_{name}(): assert not vars(os).get('mark'); os.mark = 1",
        )
    write("test_c.py", "def broken(:")
    write("test_d.py", "import os; os.abort()")
    done = run(".")
    expected = {"test_a": "passed", "test_b": "passed", "test_c.py": "failed", "(import)": "failed"}
    assert (done.returncode, done.statuses) == (1, expected)


def test_two_files_of_one_name_both_run():
    for folder in ("one", "two"):
        write(f"{folder}/test_same.py", f"def test_{folder}(): pass")
    assert run("one", "two").statuses == {"test_one": "passed", "test_two": "passed"}


def test_a_file_as_people_save_it_gives_the_same_result():
    path = Path("my tests", "test 算子.py")
    path.parent.mkdir()
    path.write_bytes(("# 测试\n" + EXAMPLE).replace("\n", "\r\n").encode("utf-8-sig"))
    assert "4 passed" in call(*OPVET, "run", str(path)).stdout


def test_jax_runs_in_a_file_and_from_a_conftest():
    source = (
        "import jax.numpy as jnp, opvet\ndef test_jax(): opvet.check_grad(jnp.sin, jnp.ones(3))"
    )
    assert run(write("test_jax.py", source)).returncode == 0
    write("conftest.py", "import jax.numpy as jnp; jnp.ones(3).sum()")
    assert run("test_jax.py").returncode == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.py"], "missing.py does not exist"),
        (["notes.txt"], "not a Python file"),
        (["test_empty.py"], "No case found"),
        (["test_one.py", "-k", "other"], "Nothing matches -k 'other'"),
        (["test_one.py", "-k", "and and"], "expression"),
        (["test_one.py::test_two"], "not found"),
        (["test_one.py", "--json", "test_one.py"], "would overwrite"),
        (["test_one.py", "--json", "notes.txt/report.json"], "Cannot write"),
        (["test_one.py", "--device", "gpu:0"], "cannot use device 'gpu:0'"),
    ],
)
def test_bad_use_exits_with_2_and_says_why(arguments, words):
    write("notes.txt", "")
    write("test_empty.py", "")
    write("test_one.py", "def test_one(): pass")
    done = call(*OPVET, "run", *arguments)
    assert done.returncode == 2
    assert words in done.stderr


def test_a_terminal_shows_progress():
    write("test_slow.py", "import time\ndef test_a(): time.sleep(0.2)\ndef test_b(): pass")
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    process = subprocess.Popen(
        [*OPVET, "run", "test_slow.py"], stdout=terminal, stderr=terminal, env=environment
    )
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert process.wait() == 0
    assert b"1/2" in shown


def test_an_interrupt_tears_fixtures_down_and_leaves_a_report_and_no_process():
    source = """
        import os, pathlib, time, pytest
        @pytest.fixture
        def tidy():
            yield
            os.mkdir("torn down")
        def test_first(): pass
        def test_waits(tidy): pathlib.Path("pid").write_text(str(os.getpid())); time.sleep(600)
    """
    command = [*OPVET, "run", write("test_wait.py", source), "--json", "report.json"]
    process = subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    while process.poll() is None and not (Path("pid").exists() and Path("pid").read_text()):
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert Path("torn down").exists()
    assert len(json.loads(Path("report.json").read_text())["cases"]) == 1
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


def test_importing_opvet_and_its_plugin_loads_nothing_heavy():
    source = """
        import sys, opvet, pytest
        def test_light():
            assert "opvet.pytest_plugin" in sys.modules
            assert not {"numpy", "torch", "jax", "rich", "typer", "pad" "dle"} & set(sys.modules)
            with pytest.raises(ImportError):
                import utils
            opvet.assert_close(1.0, 1.0)
            assert not {"torch", "jax", "pad" "dle"} & set(sys.modules)
    """
    done = call(
        sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", write("test_light.py", source)
    )
    assert "1 passed" in done.stdout


def test_another_package_adds_a_framework_through_an_entry_point():
    write("boxes-1.0.dist-info/METADATA", "Name: boxes\nVersion: 1.0\n")
    write("boxes-1.0.dist-info/entry_points.txt", "[opvet.frameworks]\nboxes = boxes_opvet:Boxes\n")
    write("boxes.py", "class Box:\n    def __init__(self, array): self.array = array")
    page = (ROOT / "docs" / "reference" / "frameworks.md").read_text()
    write("boxes_opvet.py", re.search(r"```py\n(from boxes.*?)```", page, re.S)[1])
    source = """
        import boxes, numpy as np, opvet, pytest
        def test_boxes():
            double, box = lambda x: boxes.Box(x.array * 2), boxes.Box(np.ones(3))
            opvet.check_output(double, box, ref=lambda x: x * 2)
            with pytest.raises(opvet.Mismatch):
                opvet.check_output(double, box, ref=lambda x: x * 3)
    """
    assert run(write("test_boxes.py", source)).returncode == 0
