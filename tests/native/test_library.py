"""Sources and libraries as people have them, and clear errors for calls that cannot work."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import opvet
from opvet import ascend
from opvet.native import In, Kernel, Out

RIGHT, WRONG = (Path(__file__).with_name(name) for name in ("right.c", "wrong.c"))
X = np.ones(5, np.float32)
OUT = Out(5, np.float32)


@pytest.mark.parametrize("debug", ["-g", "-s"])
def test_a_built_library_is_guarded_too(tmp_path, debug, fails):
    library = tmp_path / "libwrong.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", debug, WRONG, "-lm", "-o", library], check=True)
    kernel = Kernel(library, "writes_after")
    message = fails(kernel, In(X), OUT, np.int32(5), kind="out-of-bounds")
    if debug == "-g":
        assert "y[5]" in message and "wrong.c:" in message
    else:
        assert "arg1[5]" in message
        assert "out[5]" in fails(kernel, In(X), Out(5, X.dtype, name="out"), np.int32(5))
        with pytest.raises(opvet.UsageError, match="NumPy scalar"):
            kernel(In(X), OUT, 5)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_either_compiler_alone_builds_a_file_as_it_was_saved(
    tmp_path, monkeypatch, compiler, fails
):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed.")
    monkeypatch.setenv("OPVET_CXX", compiler)
    monkeypatch.chdir(tmp_path)
    Path("my headers").mkdir()
    Path("my headers/value.h").write_text("const int kValue = BASE + 1;")
    lines = ['#include "value.h"', 'extern "C" void set(int* out, int at) {', "out[at] = kValue; }"]
    text = "\r\n".join([*lines, "void mangled() {} // 注释", 'extern "C" void f() { throw 1; }'])
    Path("a kernel.cpp").write_bytes(b"\xef\xbb\xbf" + text.encode("gbk"))
    Path("flags").write_text('-isystem "my headers" -lm')
    flags = ["@flags", "-DBASE=6"]
    kernel = Kernel("a kernel.cpp", "set", flags=flags)
    assert kernel(Out(1, np.int32), 0) == 7
    assert "out[1]" in (message := fails(kernel, Out(1, np.int32), 1))
    assert "at a kernel.cpp:3" in message
    assert "terminate called" in fails(Kernel("a kernel.cpp", "f", flags=flags), kind="crash")
    with pytest.raises(opvet.UsageError, match='extern "C"'):
        Kernel("a kernel.cpp", "mangled", flags=flags)


def test_an_edited_source_is_built_again(tmp_path, fails):
    source = tmp_path / "k.c"
    for value in (1, 2):
        source.write_text(f"inline int v() {{ return {value}; }} void k(int* p) {{ *p = v(); }}")
        assert Kernel(source, "k")(Out((), np.int32)) == value
    source.write_text("void k(int* p) {\n *p = missing; }")
    assert "k.c:2" in fails(Kernel, source, "k", kind="compile-error")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((In(X), In(X), OUT), "add(x, y, z, n) takes 4 arguments, not 3"),
        ((X, In(X), OUT, 5), "Argument 0 (x) of add is a bare array"),
        ((In(X), In(np.ones(5)), OUT, 5), "points to float32, but was given float64"),
        ((In(X), In(X), 5, OUT), "is a pointer"),
        ((In(X), In(X), OUT, OUT), "is a number"),
        ((In(X), In(X), OUT, 5.5), "is int64, but was given 5.5"),
        ((In(X), In(X), OUT, 2**63), "cannot hold"),
        ((In(X), In(X), OUT, "5"), "is a str"),
    ],
)
def test_a_call_that_c_would_misread_is_refused(arguments, words):
    with pytest.raises(opvet.UsageError, match=re.escape(words)):
        Kernel(RIGHT, "add")(*arguments)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Kernel("missing.c", "f"), "missing.c is not a file"),
        (lambda: Kernel(__file__, "f"), "not a .c, .cpp or .so"),
        (lambda: Kernel(RIGHT, "expf"), "exports no function named 'expf'"),
        (lambda: Kernel(RIGHT, "add", flags="-O3"), "list of words"),
        (lambda: In([1.0]), "not a list"),
        (lambda: In(np.array([None])), "dtype object"),
        (lambda: Out(-1, float), "not a shape"),
        (lambda: Out(X, float), "not a shape"),
        (lambda: Out(1, "real"), "NumPy dtype"),
    ],
)
def test_bad_input_is_refused_by_name(make, words):
    with pytest.raises(opvet.UsageError, match=re.escape(words)):
        make()


@pytest.mark.parametrize("kernel", [Kernel, ascend.Kernel])
@pytest.mark.parametrize("timeout", [0, -1, float("nan"), True, "5", None])
def test_both_kinds_of_kernel_refuse_what_is_no_time_limit(kernel, timeout):
    with pytest.raises(opvet.UsageError, match="timeout must be a positive number"):
        kernel(RIGHT, "add", timeout=timeout)


def test_a_file_that_only_looks_like_a_library_is_refused(tmp_path):
    (tmp_path / "k.so").write_text("text")
    with pytest.raises(opvet.UsageError, match="not a shared library"):
        Kernel(tmp_path / "k.so", "k")


def test_the_manuals_examples_run(monkeypatch):
    root = Path(__file__).parents[2]
    monkeypatch.chdir(root)
    blocks = re.findall(
        r"```python\n(.*?)```", (root / "docs/reference/native.md").read_text(), re.S
    )
    assert "check_grad" in "".join(blocks)
    exec("\n".join(blocks), {})
