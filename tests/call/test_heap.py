"""A very large check reuses freed memory, and leaves the allocator mapping large blocks again."""

import ctypes

import numpy as np
import pytest

from opvet.call.heap import reusing_memory

LIBRARY = ctypes.CDLL(None)
LARGE = 1 << 30

pytestmark = pytest.mark.skipif(not hasattr(LIBRARY, "mallinfo2"), reason="needs glibc 2.33")


class Statistics(ctypes.Structure):
    _fields_ = [
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 5),
    ]


def is_mapped_afresh():
    LIBRARY.mallinfo2.restype = Statistics
    before = LIBRARY.mallinfo2().mapped
    block = np.empty(LARGE, np.uint8)  # It is never touched, so it takes no memory.
    return LIBRARY.mallinfo2().mapped >= before + block.size


def test_large_blocks_come_from_the_heap_until_the_outermost_context_ends():
    with reusing_memory(LARGE):
        with reusing_memory(LARGE):
            assert not is_mapped_afresh()
        assert not is_mapped_afresh()
    assert is_mapped_afresh()


def test_the_allocator_is_put_back_after_an_error():
    with pytest.raises(ZeroDivisionError), reusing_memory(LARGE):
        raise ZeroDivisionError
    assert is_mapped_afresh()


def test_a_small_check_leaves_the_allocator_alone():
    with reusing_memory(1 << 20):
        assert is_mapped_afresh()
