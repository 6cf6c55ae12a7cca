"""A test's script does the same in a fork of the server as in a process of its own."""

import os
import select
import subprocess

import pytest

from opvet.ascend.script_server import script_variables

IS_SERVED = "import sys; print('opvet_script_server' in sys.orig_argv[1])"
SCRIPTS = {
    "arguments": "import sys; print(__name__, __file__, sys.argv, sys.path)",
    "streams": "import sys; print(input()); print('said', file=sys.stderr)",
    "variables": "import os; print(os.getcwd(), os.environ['GIVEN']); os.system('echo $GIVEN')",
    "status": "raise SystemExit(3)",
    "signal": "import os; os.kill(os.getpid(), 9)",
    "exception": "def check():\n    assert 0, 'differs'\ncheck()",
    "syntax": "print(",
    "seeds": "import random, numpy; print(random.random(), numpy.random.rand())",
    "neighbour": "import neighbour; print(neighbour.VALUE)",
    "unclosed": "import atexit; atexit.register(print, 1); f = open('left', 'w'); f.write('x')",
}


def outcome(folder, command, **variables):
    environment = {**os.environ, **script_variables(), "GIVEN": "given", **variables}
    done = subprocess.run(
        f"echo typed | {command}; echo $?; cat left; rm left",
        shell=True,
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
    )
    return done.stdout, done.stderr.replace("Killed\n", "")


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_cannot_tell_that_it_is_served(tmp_path, name):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/script.py").write_text(SCRIPTS[name])
    (tmp_path / "data/neighbour.py").write_text("VALUE = 7")
    command = "python3 data/script.py 'two words'"
    alone = outcome(tmp_path, command, OPVET_SCRIPT_SERVER=str(tmp_path / "no server"))
    assert outcome(tmp_path, command) == alone


@pytest.mark.parametrize(
    ("command", "neighbour", "is_served"),
    [
        ("python3 script.py", "other.py", True),
        ("python3 script.py", "re.py", False),
        ("python3 -O script.py", "other.py", False),
        ("PYTHONPATH=$PYTHONPATH:/more python3 script.py", "other.py", False),
    ],
)
def test_a_script_runs_alone_if_a_fork_would_differ(tmp_path, command, neighbour, is_served):
    (tmp_path / "script.py").write_text(IS_SERVED)
    (tmp_path / neighbour).touch()
    assert outcome(tmp_path, command)[0].split() == [str(is_served), "0"]


def test_a_script_ends_when_its_command_is_killed(tmp_path):
    (tmp_path / "hangs.py").write_text("import time; print(flush=True); time.sleep(600)")
    options = {"cwd": tmp_path, "env": {**os.environ, **script_variables()}}
    with subprocess.Popen(["python3", "hangs.py"], stdout=subprocess.PIPE, **options) as client:
        client.stdout.readline()
        client.kill()
        assert select.select([client.stdout], [], [], 60)[0]
        assert client.stdout.read() == b""
