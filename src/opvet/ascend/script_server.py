"""Start the server that runs the Python scripts of tests, and give the variables that reach it."""

import atexit
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from opvet.process.cleanup import scratch_folder, started

_SCRIPTS = Path(__file__).with_name("scripts")


def script_variables() -> dict[str, str]:
    """Return the variables under which a test's `python3` is opvet's own, and uses the server."""
    return {**_search_paths(), "OPVET_SCRIPT_SERVER": _server_address()}


def _search_paths() -> dict[str, str]:
    folders = {"PATH": Path(sys.executable).parent, "PYTHONPATH": _SCRIPTS}
    return {
        name: os.pathsep.join(filter(None, (str(folder), os.environ.get(name))))
        for name, folder in folders.items()
    }


@cache
def _server_address() -> str:
    """Start the server, which lives as long as this process, and return its socket's path."""
    stack = ExitStack()
    atexit.register(stack.close)
    folder = stack.enter_context(scratch_folder())
    # A socket's path may have only 107 bytes, so it leads through a descriptor of the folder.
    address = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_PATH)}/socket"
    variables = {**os.environ, **_search_paths()}
    variables.pop("OPVET_SCRIPT_SERVER", None)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        server = started(
            [sys.executable, _SCRIPTS / "opvet_script_server.py", str(listener.fileno())],
            cwd=folder,
            env=variables,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
        )
        stack.enter_context(server)
    return address
