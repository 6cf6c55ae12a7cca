"""What Paddle's test files need of their runner, without hiding a test or a failure."""

import sys

from commands import call, kinds, run, write

FILE = """
    import unittest, paddle
    from tests.op_test import OpTest

    def test_factory(name): pass
    test_factory("a")
    def test_called_as_script(): assert False
    def test_misspelt(tmp_pth): pass

    def wrong_in_eager_mode(x):
        return paddle.maximum(x, 0.0) if paddle.in_dynamic_mode() else x

    class TestModes(unittest.TestCase):
        def test_eager_bug(self):
            wrong_in_eager_mode(paddle.ones([3]))
        def test_static(self):
            paddle.static.data("x", [2])
        def test_static_and_wrong(self):
            paddle.static.data("x", [2])
            raise KeyError("in static mode")

    if __name__ == "__main__":
        test_called_as_script()
        test_misspelt(None)
"""


def test_only_helpers_are_left_out_and_only_static_code_is_rerun():
    done = run(write("test_a.py", FILE))
    assert {name: kinds(case) for name, case in done.cases.items()} == {
        "test_called_as_script": ["assertion"],
        "test_misspelt": ["error"],
        "test_eager_bug": ["error"],
        "test_static": ["note"],
        "test_static_and_wrong": ["error", "note"],
    }
    both = done.cases["test_static_and_wrong"]["findings"][0]["message"]
    assert "KeyError" in both
    assert "static graph mode" in both


def test_opvet_says_once_that_it_stands_in_for_paddles_own_base_class():
    write("op_test.py", "raise SystemExit  # paddle\nclass OpTest: pass")
    write("prim_op_test.py", "raise SystemExit")
    write("relu_test.py", "from op_test import OpTest\ndef test_relu(): pass")
    write(
        "test_tanh.py",
        "import op_test, numpy, paddle\ndef test_tanh(): assert 'uint4' not in numpy.sctypeDict",
    )
    done = run(".")
    assert done.statuses == {"test_relu": "passed", "test_tanh": "passed"}
    assert done.stdout.count("stands in for op_test.py") == 1


def test_under_plain_pytest_only_paddles_tests_lose_the_dtype_names_of_ml_dtypes():
    paddles = """
        import numpy, paddle, pytest
        from op_test import OpTest
        def test_refused():
            with pytest.raises(TypeError):
                numpy.dtype("uint4")
    """
    other = "import numpy\ndef test_known(): numpy.dtype('uint4')"
    files = write("test_a.py", paddles), write("test_b.py", other)
    assert "2 passed" in call(sys.executable, "-m", "pytest", *files).stdout


def test_a_script_loses_those_dtype_names_unless_it_uses_ml_dtypes():
    source = "import numpy, paddle{}\nfrom opvet import OpTest\nprint('uint4' in numpy.sctypeDict)"
    for more, printed in (("", "False\n"), (", ml_dtypes", "True\n")):
        assert call(sys.executable, write("test_a.py", source.format(more))).stdout == printed


def test_a_projects_own_op_test_is_a_test_file_like_any_other():
    write("op_test.py", "def test_own(): assert False")
    write("relu_test.py", "# uses paddle\ndef test_relu(): assert False")
    assert run(".").statuses == {"test_own": "failed", "test_relu": "failed"}


def test_without_paddle_there_is_no_op_test_and_a_project_loads_no_runner():
    source = """
        import sys, pytest
        def test_light():
            assert not [name for name in sys.modules if name.startswith("opvet.runner")]
        def test_skips():
            sys.modules["paddle"] = None
            pytest.importorskip("op_test")
    """
    done = call(sys.executable, "-m", "pytest", write("test_a.py", source))
    assert "1 passed, 1 skipped" in done.stdout
