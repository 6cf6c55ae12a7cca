"""This small program outlives its parent, to remove what a killed parent could not.

Each line of input adds or drops a process group or a folder. The input ends when the parent does,
however it dies. This file runs by its path, and imports nothing of opvet's.
"""

import os
import signal
import sys
from contextlib import suppress


def main() -> None:
    left: set[bytes] = set()
    for line in sys.stdin.buffer:
        action, entry = line.split()
        if action == b"add":
            left.add(entry)
        else:
            left.discard(entry)
    names = [os.fsdecode(bytes.fromhex(entry.decode())) for entry in left]
    for group in filter(str.isdecimal, names):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(int(group), signal.SIGKILL)
    for folder in filter(os.path.isabs, names):
        import shutil  # It is seldom needed, and slow to import.

        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
