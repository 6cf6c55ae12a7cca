"""Keep code that ends its process, such as a `conftest.py`, from choosing the exit status."""

import math
import os
import signal
import sys
from collections.abc import Callable
from contextlib import closing
from multiprocessing.connection import Connection

from opvet.findings import UsageError
from opvet.process.child import Child, ChildLost, on_stop_signals
from opvet.process.shutdown import disown_exit_handlers, run_exit_handlers


def guarded(run: Callable[[], int]) -> int:
    """Call `run` in a fork, and pass stop signals on to it. Only the status it returns counts."""

    def serve(pipe: Connection) -> None:
        result: int | UsageError
        disown_exit_handlers()
        try:
            result = run()
        except UsageError as error:
            result = error
        run_exit_handlers()
        sys.stdout.flush()
        pipe.send(result)

    with (
        closing(Child(serve, math.inf)) as child,
        on_stop_signals(lambda *_: os.kill(child.pid, signal.SIGINT)),
    ):
        try:
            result = child.receive("it ran")
        except ChildLost as lost:
            raise UsageError(
                f"pytest ended ({lost.finding.cause}) before the run had a verdict. A conftest.py "
                "or a plugin may have ended it; plain pytest may show which."
            ) from None
    if isinstance(result, UsageError):
        raise result
    return int(result)
