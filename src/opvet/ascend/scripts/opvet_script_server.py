"""Run the Python scripts of kernel tests in forks of one process, which imports NumPy once.

Importing NumPy or PyTorch takes far longer than a typical data script or compare script, and an
audit runs those for each mutant. `sitecustomize.py` is the client. It sends its arguments, folder,
variables and standard streams. It then gets one byte if the script has started, and another with
the exit status.
"""

import gc
import importlib
import importlib.util
import marshal
import os
import re
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import sitecustomize  # type: ignore[import-not-found]

# Linux limits a message on a local socket to less than this by default.
_REQUEST_BYTES = 1 << 18
# These take long to import, and work in a fork.
_SLOW_IMPORT = re.compile(rb"(?m)^(?:import|from) +(torch|ml_dtypes)\b")
# A shell reports a death by a signal as this plus the signal's number.
_SIGNAL_STATUS = 128


def serve(listener: socket.socket) -> None:
    """Fork for each request. This returns only in a fork, once its script has run."""
    while True:
        client, _ = listener.accept()
        message, streams, _, _ = socket.recv_fds(client, _REQUEST_BYTES, 3)
        if message:
            setup, arguments, folder, variables = marshal.loads(message)
            script = Path(folder, arguments[0])
            if setup == sitecustomize.SETUP and _preload(script) and not os.fork():
                listener.close()
                _fork_and_supervise(client)
                _adopt(streams, arguments, folder, variables)
                return _run(script)
        client.close()
        for stream in streams:
            os.close(stream)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _preload(script: Path) -> bool:
    """Import a script's libraries, and return whether a fork would run it as a new process does."""
    if not os.access(script, os.R_OK) or not script.is_file():
        return False
    for name in ("numpy.random", *map(bytes.decode, _SLOW_IMPORT.findall(script.read_bytes()))):
        if name not in sys.modules and importlib.util.find_spec(name):
            importlib.import_module(name)
    gc.freeze()  # A fork would otherwise copy every page as its collector visits the objects.
    # A module beside the script must hide the library's module of that name.
    return not any(each.stem in sys.modules for each in script.resolve().parent.glob("*.py"))


def _fork_and_supervise(client: socket.socket) -> None:
    """Return in a new fork. This process reports its end, or kills it if the client ends first."""
    client.send(b"+")
    if not (child := os.fork()):
        return client.close()

    def kill_with_client() -> None:
        with suppress(ConnectionError):
            client.recv(1)
        os.kill(child, signal.SIGKILL)

    try:
        threading.Thread(target=kill_with_client).start()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        client.send(bytes([status if status >= 0 else _SIGNAL_STATUS - status]))
    finally:
        os._exit(0)


def _adopt(
    streams: list[int], arguments: list[str], folder: str, variables: dict[str, str]
) -> None:
    """Take on the client's standard streams, arguments, folder and variables."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv[:] = arguments


def _run(script: Path) -> None:
    """Run a script as the main module. The interpreter's own exit then flushes its open files."""
    sys.path.insert(0, str(script.resolve().parent))
    sys.modules["__main__"] = main = ModuleType("__main__")
    main.__file__ = str(script)
    sitecustomize.prepare()
    try:
        exec(compile(script.read_bytes(), script, "exec"), vars(main))
    except Exception as error:  # Its traceback starts in the script, as it would without a server.
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


if __name__ == "__main__":
    del sys.path[0]  # Python has put this file's folder where a script's own belongs.
    serve(socket.socket(fileno=int(sys.argv[1])))
