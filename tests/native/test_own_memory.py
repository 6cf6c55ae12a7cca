"""A kernel's own arrays are checked too, and its threads are made to overlap."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import opvet
from opvet.native import In, Kernel, Out
from opvet.process.cores import usable_cores

SOURCE = Path(__file__).with_name("own_memory.cpp")
OUT = Out((), np.int32)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("name", ["local", "in_static", "allocated", "in_thread", "freed"])
def test_a_harmless_looking_fault_in_own_memory_is_named(monkeypatch, fails, compiler, name):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed.")
    monkeypatch.setenv("OPVET_CXX", compiler)
    kernel, lines = Kernel(SOURCE, name), SOURCE.read_text().splitlines()
    assert kernel(OUT, 7) == 0
    message = fails(kernel, OUT, 8, kind="crash" if name == "freed" else "out-of-bounds")
    line = next(at for at, text in enumerate(lines, 1) if text.endswith(f"// {name}"))
    assert f"own_memory.cpp:{line}" in message
    assert kernel(OUT, 0) == 0


@pytest.mark.parametrize("tile", ["int tile[3]", "static int tile[3]", "int* tile = malloc(12)"])
@pytest.mark.parametrize("size", [1, 100_000])
def test_any_one_kind_of_own_memory_is_checked_at_any_size(tmp_path, fails, tile, size):
    (tmp_path / "k.c").write_text(
        f"#include <stdlib.h>\nvoid k(const int* x, int* y) {{ {tile};"
        "volatile int* p = tile; *y = 0 * p[*x]; }"
    )
    x = np.full(size, 3, np.int32)
    assert Kernel(tmp_path / "k.c", "k")(In(x - 1), OUT) == 0
    fails(Kernel(tmp_path / "k.c", "k"), In(x), OUT, kind="out-of-bounds")


def test_a_kernel_that_cannot_be_sanitized_is_inconclusive_unless_the_user_opts_out(
    tmp_path, fails
):
    (tmp_path / "k.c").write_text(
        "#include <stdlib.h>\nvoid k(int* y) { free(malloc(*y = 4));\n"
        "#ifdef __SANITIZE_ADDRESS__\nexit(3);\n#endif\n}"
    )
    message = fails(Kernel(tmp_path / "k.c", "k"), OUT, verdict=opvet.Inconclusive)
    assert "exit status 3" in message and "-fno-sanitize=address" in message
    assert Kernel(tmp_path / "k.c", "k", flags=["-fno-sanitize=address"])(OUT) == 4


@pytest.mark.skipif(usable_cores() < 2, reason="Threads overlap only on several cores.")
def test_a_race_in_a_short_loop_is_found(tmp_path):
    (tmp_path / "k.c").write_text(
        "void k(int* y) { int count = 0;\n#pragma omp parallel for num_threads(2)\n"
        "for (int i = 0; i < 200; ++i) ++count; *y = count; }"
    )
    kernel = Kernel(tmp_path / "k.c", "k")
    with pytest.raises(opvet.Mismatch):
        for _ in range(20_000):  # One or two calls are enough where the cores are idle.
            kernel(OUT)
