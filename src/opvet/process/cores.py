"""How many cores there are, and how workers share them."""

import os

_THREADS, _SHARED = "OMP_NUM_THREADS", "OPVET_SHARED_CORES"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def share_cores(workers: int) -> None:
    """Each worker's math libraries would otherwise start a thread for every core."""
    if _THREADS not in os.environ:
        os.environ.update({_THREADS: str(max(1, usable_cores() // workers)), _SHARED: "1"})


def unshared_environment() -> dict[str, str]:
    """The environment for a kernel under test, whose races one thread would hide."""
    hidden = (_THREADS, _SHARED) if _SHARED in os.environ else ()
    return {name: value for name, value in os.environ.items() if name not in hidden}
