"""Count the cores, and divide them among workers."""

import os

_THREADS, _SHARED = "OMP_NUM_THREADS", "OPVET_SHARED_CORES"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def share_cores(workers: int) -> None:
    """Limit each worker's math libraries, which would otherwise start a thread for every core."""
    if _THREADS not in os.environ:
        os.environ.update({_THREADS: str(max(1, usable_cores() // workers)), _SHARED: "1"})


def unshared_environment() -> dict[str, str]:
    """Return the environment without that limit, since one thread would hide a kernel's races."""
    hidden = (_THREADS, _SHARED) if _SHARED in os.environ else ()
    return {name: value for name, value in os.environ.items() if name not in hidden}
