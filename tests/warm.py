"""Run `python -m opvet` in a fork of a process that has imported opvet, which takes a second."""

import atexit
import json
import os
import runpy
import subprocess
import sys
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path


def opvet(*arguments):
    """Like `subprocess.run`, in the caller's folder and environment."""
    server, words = _server(), list(map(str, arguments))
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as errors:
        request = [words, str(Path.cwd()), dict(os.environ), out.name, errors.name]
        print(json.dumps(request), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        return subprocess.CompletedProcess(words, status, out.read(), errors.read())


@cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen([sys.executable, __file__], text=True, **pipes)
    atexit.register(server.communicate)
    return server


def _become(words, folder, environment, out, errors):
    for descriptor, file in enumerate((os.devnull, out, errors)):
        os.dup2(os.open(file, os.O_RDWR), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:], sys.path[0] = words, folder
    runpy.run_module("opvet", run_name="__main__", alter_sys=True)
    sys.exit()


if __name__ == "__main__":
    for module in ("cli.main", "runner.job", "audit.suite", "sweep.check"):
        import_module(f"opvet.{module}")
    for line in sys.stdin:
        if not (child := os.fork()):
            _become(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
