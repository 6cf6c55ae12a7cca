"""The plugin that every pytest run loads."""

import sys

from commands import call, write


def test_pytest_rewrites_the_asserts_of_tests_but_not_the_modules_of_opvet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # pytest makes this call by itself if opvet was installed from a wheel.
    write("conftest.py", "import pytest; pytest.register_assert_rewrite('opvet')")
    source = """
        import opvet.files
        def test_loaders():
            assert type(opvet.files.__loader__).__name__ == "SourceFileLoader"
            assert type(__loader__).__name__ == "AssertionRewritingHook"
    """
    assert "1 passed" in call(sys.executable, "-m", "pytest", write("test_it.py", source)).stdout
