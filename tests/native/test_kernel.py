"""Right kernels pass, each planted fault is named, and the caller survives them all."""

import mmap
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.recfunctions import repack_fields

import opvet
from opvet.native import In, InOut, Kernel, Out, with_backward, worker

RIGHT, WRONG = (Path(__file__).with_name(name) for name in ("right.c", "wrong.c"))
X = np.random.default_rng(0).normal(size=103).astype(np.float32)
DTYPES = ["?", "i1", "u1", "i2", "u4", "i8", "f2", "f4", "f8", "g", "c8", "c16"]
DTYPES += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.dtype("i1,f8", align=True)]
DTYPES += ["V3", "S4", np.dtype([("inner", np.dtype("i1,f8", align=True))])]

kernel = cache(Kernel)


def add(x, y):
    return kernel(RIGHT, "add")(In(x), In(y), Out(x.shape, x.dtype), np.int64(x.size))


def unary(path, name, x=X, **options):
    return kernel(path, name, **options)(In(x), Out(x.shape, x.dtype), x.size)


def place_of(name):
    lines = WRONG.read_text().splitlines()
    return f"wrong.c:{next(at for at, line in enumerate(lines, 1) if line.endswith('// ' + name))}"


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1,), (1024,), (7, 11), (300, 301)])
def test_a_right_kernel_passes_check_output(shape):
    x, y = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    if x.size:
        opvet.check_output(add, x, y, ref=np.add)
    assert np.array_equal(add(x.T, y.T), (x + y).T)


@given(st.sampled_from(DTYPES), st.integers(0, 70), st.sampled_from([0, 1, 0x7F, 0xFE, 0xFF, None]))
def test_no_value_is_taken_for_an_unwritten_one(dtype, size, byte):
    dtype = np.dtype(dtype)
    data = np.random.default_rng(size).integers(0, 256, size * dtype.itemsize, np.uint8)
    x = (data if byte is None else np.full_like(data, byte)).view(dtype)
    result = kernel(RIGHT, "copy")(In(x), Out(size, dtype), x.nbytes)
    assert result.dtype == dtype
    result, x = (repack_fields(each, recurse=True) for each in (result, x))
    assert result.tobytes() == x.tobytes()


def test_infinite_and_nan_outputs_are_no_fault():
    x = np.array([np.inf, -np.inf, np.nan, np.finfo(np.float32).min], np.float32)
    assert np.array_equal(add(x, 0 * X[:4]), x, equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: np.dtype(dtype).name)
def test_one_unwritten_element_is_found_in_any_dtype(dtype, fails):
    x = np.zeros(9, dtype)
    arguments = In(x), Out(9, dtype), x[:8].nbytes
    assert "unwritten: to[8]\n" in fails(kernel(RIGHT, "copy"), *arguments, kind="unwritten")


def test_outputs_come_in_order_and_none_is_a_null_pointer():
    outputs = Out(103, bool), Out(103, np.int32)
    positive, whole = kernel(RIGHT, "split")(In(X * 9), *outputs, None, 103)
    assert np.array_equal(positive, X > 0) and np.array_equal(whole, (X * 9).astype(np.int32))


def test_an_update_is_returned_and_the_callers_array_stays():
    y = np.ones(5)
    assert kernel(RIGHT, "axpy")(2, In(y), InOut(y), 4).tolist() == [3, 3, 3, 3, 1]
    assert y.tolist() == [1] * 5


@pytest.mark.parametrize("name", ["aligned_double", "asserts_alignment", "rounds_its_pointer"])
def test_a_kernel_may_rely_on_aligned_buffers(name):
    for size in (103, 5, 64, 17):
        assert np.array_equal(unary(RIGHT, name, X[:size]), X[:size] * 2)


@pytest.mark.parametrize("size", [1000, 200_001])
def test_a_sum_in_any_order_is_not_nondeterministic(size):
    x = np.random.default_rng(1).normal(size=size).astype(np.float32)
    for _ in range(5):
        total = kernel(RIGHT, "parallel_sum")(In(x), Out((), np.float32), size)
        assert total == pytest.approx(x.sum(dtype=float), rel=1e-3)


@pytest.mark.parametrize("flags", [(), ("-g0",)], ids=["declared", "undeclared"])
def test_scalars_of_each_type_arrive(flags):
    values = [1, -2, 200, -4, 60000, 6.5, -7, 2**32 - 1, 9.25, -(2**40), 11.5, 2**63]
    values += [13j, 14j, 15, 16, 17j, 18, 19]
    scalars = [
        np.dtype(code).type(value)
        for code, value in zip("?bBhHfiIdlgLFDffDff", values, strict=True)
    ]
    got = Kernel(RIGHT, "scalars", flags=flags)(*scalars, Out(19, float))
    assert got.tolist() == [value.imag or value for value in values]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_half_scalar_reaches_an_integer_parameter_as_its_bits(dtype):
    assert kernel(RIGHT, "fill_bits")(Out((), dtype), dtype(-1.5)) == -1.5


def test_what_a_kernel_prints_is_shown_once(capsys):
    kernel(RIGHT, "speaks")(Out(1, np.int32))
    assert capsys.readouterr().out == "hello\n"


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("prefetches", "out-of-bounds", "reads x[103], 1 element past the end of argument 0"),
        ("reads_before", "out-of-bounds", "reads x[-1], 1 element before the start"),
        ("writes_after", "out-of-bounds", "writes y[103], 1 element past the end of argument 1"),
        ("writes_before", "out-of-bounds", "writes y[-1]"),
        ("strides_far", "out-of-bounds", "reads x[100000]"),
        ("aligned_peeks", "out-of-bounds", "reads x[103]"),
        ("restores_its_input", "input-modified", "writes to x[3]"),
        ("follows_null", "crash", "SIGSEGV"),
        ("divides", "crash", "SIGFPE"),
        ("hangs", "timeout", "after 0.3 s"),
    ],
)
def test_a_fault_is_named_with_its_line(name, kind, words, fails):
    options = {"timeout": 0.3} if kind == "timeout" else {}
    message = fails(unary, WRONG, name, kind=kind, **options)
    assert words in message and place_of(name) in message


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("aligned_overruns", "out-of-bounds", "writes y[103]"),
        ("aligned_sums_too_much", "out-of-bounds", "reads x[103]"),
        (
            "drops_tail",
            "unwritten",
            "7 of 103 elements of argument 1 (float32, 103) unwritten: y[96]",
        ),
        ("accumulates", "uninitialized", "argument 1 (float32, 103) depends on old contents: y["),
        ("scales_old_by_zero", "uninitialized", "old contents"),
        ("keeps_maximum", "uninitialized", "old contents"),
        ("keeps_minimum", "uninitialized", "old contents"),
        ("indexes_by_old", "uninitialized", "start as zeros"),
        ("forgets_to_zero", "uninitialized", "local variable"),
        ("trusts_malloc", "uninitialized", "heap"),
        ("draws", "nondeterministic", "argument 1"),
        ("alternates", "nondeterministic", "y[5]"),
        ("drifts", "nondeterministic", "y[7]"),
        ("recurses", "crash", "SIGSEGV"),
        ("aborts", "crash", "SIGABRT"),
        ("exits", "crash", "exit status 0"),
        ("raises", "crash", "SIGSEGV"),
        ("traps", "crash", "SIGTRAP"),
    ],
)
def test_a_fault_is_named(name, kind, words, fails):
    assert words in fails(unary, WRONG, name, kind=kind)


@pytest.mark.parametrize("name", ["aligned_peeks_wide", "aligned_peeks_late"])
def test_an_unused_read_beyond_the_last_aligned_vector_is_found(name, fails):
    message = fails(unary, WRONG, name, np.ones(111, np.float32), kind="out-of-bounds")
    assert "reads x[" in message and place_of(name) in message


def test_a_kernel_that_ignores_the_alarm_is_killed(fails):
    fails(unary, WRONG, "hangs_deaf", kind="timeout", timeout=0.1)


@given(
    st.sampled_from([0, 1, 63, 64, 4095, 4096, 4097]),
    st.integers(-2, 1),
    st.booleans(),
    st.booleans(),
)
def test_exactly_the_bytes_outside_a_buffer_are_out_of_bounds(size, shift, at_end, writes):
    at, touch = shift + size * at_end, kernel(WRONG, "touch")
    if 0 <= at < size:
        assert touch(InOut(np.zeros(size, np.int8)), at, writes).sum() == writes
    else:
        verb = "writes" if writes else "reads"
        with pytest.raises(opvet.Mismatch, match=rf"{verb} bytes\[{at}\]"):
            touch(InOut(np.zeros(size, np.int8)), at, writes)


def test_an_overrun_is_found_in_a_large_call(fails):
    assert "y[100001]" in fails(unary, WRONG, "writes_after", np.ones(100_001, np.float32))


def softplus(stop):
    def forward(x, w, scale):
        return kernel(RIGHT, "softplus")(In(x), In(w), Out(x.shape, x.dtype), scale, x.size)

    def backward(x, w, scale, dy):
        outputs = Out(x.shape, x.dtype), Out(w.shape, w.dtype)
        return kernel(RIGHT, "softplus_grad")(In(x), In(w), In(dy), *outputs, scale, x.size, stop)

    return with_backward(forward, backward)


def test_a_pair_passes_check_grad_only_if_its_backward_is_right(fails):
    arguments = X, X[::-1] + 3, np.float32(2)
    opvet.check_grad(softplus(103), *arguments)
    assert "w[102]" in fails(opvet.check_grad, softplus(102), *arguments, kind="gradient")
    fails(opvet.check_grad, softplus(103), *arguments, order=2, verdict=opvet.Inconclusive)


def test_an_overrun_in_the_backward_fails_check_grad(fails):
    pair = with_backward(lambda x: x + 0, lambda x, dy: unary(WRONG, "writes_after", dy))
    fails(opvet.check_grad, pair, X, kind="out-of-bounds")


def test_a_backward_must_give_every_gradient():
    with pytest.raises(opvet.UsageError, match=r"each floating array \(x, y\)"):
        opvet.check_grad(with_backward(add, lambda x, y, dz: dz), X, X)


def test_more_kernels_may_live_than_there_are_descriptors(monkeypatch):
    monkeypatch.setattr(worker, "_MOST_PROCESSES", 3)
    kernels, counts = [Kernel(RIGHT, "add") for _ in range(8)], []
    for adding in kernels * 2:
        assert np.array_equal(adding(In(X), In(X), Out(103, X.dtype), 103), X + X)
        counts.append(len(list(Path("/proc/self/fd").iterdir())))
    assert counts[-1] <= counts[2]


@pytest.mark.parametrize("timeout", [float("inf"), 1e300, 10**400])
def test_a_time_limit_may_be_huge(timeout):
    assert np.array_equal(unary(RIGHT, "aligned_double", timeout=timeout), X * 2)


def test_a_finding_names_its_buffer_and_its_line():
    with pytest.raises(opvet.Mismatch) as caught:
        unary(WRONG, "reads_before")
    (finding,) = caught.value.findings
    assert finding.tensor == "x" and str(finding.places[0]).endswith(place_of("reads_before"))


def test_threads_can_share_a_kernel():
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda scale: add(X * scale, X), range(20)))
    assert all(np.array_equal(got, X * scale + X) for scale, got in enumerate(sums))


def test_the_caller_is_never_forked_but_may_fork_itself():
    script = f"""
import os, numpy as np
from opvet.native import Kernel, In, Out
forks, x = [], np.ones(3, np.float32)
os.register_at_fork(before=lambda: forks.append(1))
add = Kernel({str(RIGHT)!r}, "add")
run = lambda: add(In(x), In(x), Out(3, x.dtype), 3).sum()
assert run() == 6 and not forks
if not os.fork():
    raise SystemExit(int(run()))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 6 == run()
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True, env=os.environ)


def test_a_threaded_sum_that_cancels_is_no_fault_but_a_lost_part_is(tmp_path, fails):
    (tmp_path / "sum.c").write_text(
        """
        #include <pthread.h>
        #include <unistd.h>
        static void* idle(void* nothing) { for (;;) pause(); }
        void sum(const float x[][2], float* total, long n, int lose) {
          static long calls;
          pthread_t thread;
          if (!calls++) pthread_create(&thread, 0, idle, 0);
          *total = 0;
          for (long at = lose; at < n; ++at) *total += x[(at + 997 * calls) % n][0];
        }
        """
    )
    kernel, x = Kernel(tmp_path / "sum.c", "sum"), np.random.default_rng(0).normal(size=(20000, 2))
    x = (x - x.mean(0)).astype(np.float32)
    assert abs(kernel(In(x), Out((), np.float32), len(x), 0)) < 0.01
    fails(kernel, In(x), Out((), np.float32), len(x), 1, kind="nondeterministic")
    with pytest.raises(opvet.UsageError, match="points to float32"):
        kernel(In(x.astype(np.float64)), Out((), np.float32), len(x), 0)


@pytest.mark.parametrize(("call", "fault"), [(1, "y[1] = 0"), (2, "y[-1] = 0")])
def test_a_threaded_kernel_that_strays_only_once_fails(tmp_path, fails, call, fault):
    (tmp_path / "once.c").write_text(
        f"""
        #include <pthread.h>
        static void* idle(void* nothing) {{ return 0; }}
        void once(const float* x, float* y) {{
          static int calls;
          pthread_t thread;
          pthread_create(&thread, 0, idle, 0);
          *y = *x;
          if (++calls == {call}) {fault};
        }}
        """
    )
    once = Kernel(tmp_path / "once.c", "once")
    fails(once, In(np.float32([-1])), Out(1, np.float32), kind="out-of-bounds")


@pytest.mark.parametrize("size", [103, 1024, 100_001])
def test_a_later_call_neither_changes_a_result_nor_reads_an_earlier_input(size):
    x = np.ones(size, np.float32)
    first = add(x, x)
    x += 1
    assert (add(x, x) == 4).all() and (first == 2).all()


@pytest.mark.parametrize("size", [1024, 100_001])
def test_the_result_of_an_earlier_call_hides_no_unwritten_element(size, fails):
    x, copy = np.ones(size, np.float32), kernel(RIGHT, "copy")
    copy(In(x), Out(size, x.dtype), x.nbytes)
    fails(copy, In(x), Out(size, x.dtype), x.nbytes - 4, kind="unwritten")


def test_a_buffer_that_was_writable_in_the_last_call_is_guarded_as_an_input(fails):
    touch, data = kernel(WRONG, "touch"), np.zeros(4096, np.int8)
    touch(InOut(data), 5, True)
    fails(touch, In(data), 5, True, kind="input-modified")


def test_kernels_together_keep_only_so_much_memory(monkeypatch):
    monkeypatch.setattr(worker, "_KEPT_MEMORY_BYTES", limit := 1 << 20)
    kernels = [Kernel(RIGHT, "copy") for _ in range(3)]
    for size in (300_000, 2 * limit, 300_000):
        for copy in kernels:
            x = np.random.default_rng(size).integers(0, 256, size, np.uint8)
            assert np.array_equal(copy(In(x), Out(size, x.dtype), size), x)
            kept = [process._memory.size for each in kernels for process in each._processes]
            assert sum(kept) <= limit + len(kept) * mmap.PAGESIZE
