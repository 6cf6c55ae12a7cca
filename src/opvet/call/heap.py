"""Let a check of very large tensors reuse the memory that its earlier runs have freed.

The GNU C library maps each very large block afresh, and unmaps it when it is freed. Every run of an
operator then pays a page fault for each 4 KiB, which takes longer than the arithmetic does.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# These are mallopt's parameters, from malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
# The library reuses blocks below this size by itself (DEFAULT_MMAP_THRESHOLD_MAX in mallopt(3)).
_LARGEST_REUSED = 32 << 20
# The count is the default. The thresholds are where the library's own adjustment of them ends up,
# and they must be set because any call of mallopt stops that adjustment.
_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: _LARGEST_REUSED, _TRIM_THRESHOLD: 2 * _LARGEST_REUSED}
_REUSING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}

_is_reusing = False


@contextmanager
def reusing_memory(largest_block: int) -> Iterator[None]:
    """Keep freed memory until the context ends, and then return it to the operating system."""
    global _is_reusing
    if _is_reusing or largest_block < _LARGEST_REUSED or platform.libc_ver()[0] != "glibc":
        yield
        return
    library = ctypes.CDLL(None)
    _is_reusing = True
    try:
        for parameter, value in _REUSING.items():
            library.mallopt(parameter, value)
        yield
    finally:
        _is_reusing = False
        for parameter, value in _USUAL.items():
            library.mallopt(parameter, value)
        library.malloc_trim(0)
