import subprocess
import time
from pathlib import Path

import pytest


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("It did not happen within a minute.")


def is_gone(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


@pytest.fixture
def ends_with():
    """Signal a command once a descendant has written its pid. That must end, and leave no files."""

    def check(command, stop, pid_file, folder):
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(pid_file.exists)
                assert any(folder.iterdir())
                process.send_signal(stop)
                process.wait(60)
            finally:
                process.kill()
        wait_until(lambda: is_gone(int(pid_file.read_text())) and not any(folder.iterdir()))

    return check
