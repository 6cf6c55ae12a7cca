"""Python runs this before each script that a kernel test starts.

It hands the script over to `opvet_script_server.py`, which has already imported the libraries. If
the server cannot run it faithfully, the script is prepared here and runs in this process.
"""

import marshal
import os
import socket
import sys
import zlib

# This goes last on the path, so that an installed package comes first.
sys.path.append(os.path.join(os.path.dirname(__file__), "lacking"))  # noqa: PTH118, PTH120

SETUP = repr((sys.prefix, sys.version, sys.path, sys.flags, sys.getfilesystemencoding()))
"""The settings that an interpreter fixes as it starts. The server's must be the same."""


def prepare() -> None:
    """Seed the random generators, since a test runs several times, and start any tracing."""
    import random

    import numpy as np

    seed = zlib.crc32(os.fsencode(" ".join(sys.argv)))
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
    if os.environ.get("OPVET_COMMAND"):
        import opvet_script_log  # type: ignore[import-not-found]

        opvet_script_log.start()


def _hand_over() -> None:
    """Have the server run the script, and exit with its status. Return if the server declines."""
    request = SETUP, sys.argv, os.getcwd(), dict(os.environ)  # noqa: PTH109
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        try:
            server.connect(os.environ["OPVET_SCRIPT_SERVER"])
            socket.send_fds(server, [marshal.dumps(request)], [0, 1, 2])
            is_accepted = server.recv(1)
        except OSError:  # The server has died, or a standard stream is closed.
            return
        if is_accepted:
            os._exit((server.recv(1) or b"\1")[0])


if "OPVET_SCRIPT_SERVER" in os.environ:  # The server's own interpreter lacks this variable.
    if sys.orig_argv[1:] == sys.argv and sys.argv[0].endswith(".py"):
        _hand_over()
    prepare()
