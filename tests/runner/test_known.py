"""`[[known]]` entries excuse what they name, and nothing else."""

from commands import kinds, run, write

SOURCE = """
    import os, unittest
    def test_import_as_assertion(): import no_such_module
    def test_import_as_error(): import no_such_module
    def test_crash_unnamed(): os.abort()
    def test_crash_named(): os.abort()
    def test_mended(): pass
    class TestParts(unittest.TestCase):
        def test_parts(self):
            with self.subTest(1): self.fail()
"""


def known(*entries):
    tables = [
        f"[[known]]\ncase = '{case}'\nreason = 'listed'\n" + (f"kind = '{kind}'\n" if kind else "")
        for case, kind in entries
    ]
    write("opvet.toml", "".join(tables))


def test_an_entry_excuses_its_own_kind_and_a_crash_only_by_name():
    known(
        ("test_import_as_assertion", "assertion"),
        ("test_import_as_error", "error"),
        ("test_crash_unnamed", None),
        ("test_crash_named", "crash"),
        ("test_mended", None),
        ("test_parts", None),
    )
    done = run(write("test_a.py", SOURCE))
    excused = {name for name, status in done.statuses.items() if status == "known"}
    assert excused == {"test_import_as_error", "test_crash_named", "test_parts"}
    assert kinds(done.cases["test_mended"]) == ["stale"]


def test_an_entry_for_a_test_that_does_not_exist_fails_a_run_that_can_tell():
    write("test_a.py", "def test_a(): pass\ndef test_listed(): assert 0")
    write("test_b.py", "def test_b(): pass")
    sound = [("test_a.py::test_listed", None), ("tanh::value-nan", None), ("Suite.Case", None)]
    known(*sound, ("test_b.py::test_gone", None), ("test_anywhere", None))
    assert run("test_a.py", "-k", "not listed").returncode == 0
    done = run(".")
    assert (done.returncode, kinds(done.report)) == (1, ["stale", "stale"])
    assert "'test_b.py::test_gone' as known to fail, but there is no such case" in done.stdout


def test_a_run_of_some_files_does_not_judge_an_entry_whatever_the_files_are_named():
    write("pytest.ini", "[pytest]\npython_files = check_*.py")
    write("check_b.py", "def test_listed(): assert 0")
    known(("test_listed", None))
    assert run(write("check_a.py", "def test_a(): pass")).returncode == 0
