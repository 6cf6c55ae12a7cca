"""A kernel runs the device's code, and keeps the entry point that its test needs."""

import subprocess

import pytest

from opvet.ascend.device_build import device_sources
from opvet.toolchain.compiler import find_compiler

EITHER = "#ifdef __CCE_KT_TEST__\nhost\n#else\ndevice\n#endif"
HIDDEN = "#if !defined(ASCENDC_CPU_DEBUG)\n#if 1\ndevice\n#else\nnever\n#endif\n#endif"


def preprocessed(path):
    (source,) = device_sources([path], [])
    macros = "-D__CCE_KT_TEST__", "-DASCENDC_CPU_DEBUG"
    command = [find_compiler().path, "-E", "-P", *macros, source]
    return subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    ("around", "guarded", "taken"),
    [
        ("__aicore__ void f() {{ {{}}\n{}\n}}", EITHER, "device"),
        ("__global__ __aicore__ void f() {{\n{}\n}}", HIDDEN, "device"),
        ("__global__ __aicore__ void f() {{\n{}\n}}", EITHER.replace("host", ""), "device"),
        ("__global__ __aicore__ void f() {{\n{}\n}}", EITHER, "host"),
        ("#define GET_TILING_DATA(to, at) f()\n__aicore__ void f() {{\n{}\n}}", EITHER, "host"),
        ("__aicore__ void f() {{}}\n{}", EITHER, "host"),
        ("__aicore__ void f();\nTEST(A, B) {{\n{}\n}}", EITHER, "host"),
    ],
)
def test_a_guard_takes_the_branch_that_its_place_calls_for(tmp_path, around, guarded, taken):
    (tmp_path / "kernel.h").write_text(around.format(guarded))
    (tmp_path / "kernel.cpp").write_text('#include "kernel.h"')
    words = preprocessed(tmp_path / "kernel.cpp").split()
    assert [word for word in words if word in ("host", "device", "never")] == [taken]


@pytest.mark.parametrize("others", ["", '#include "both.h"\n#else\n#include "./both.h"\n'])
def test_hidden_code_gets_the_headers_that_are_hidden_with_it(tmp_path, others):
    (tmp_path / "needed.h").write_text("declared")
    (tmp_path / "both.h").write_text("")
    header = f'#ifndef __CCE_KT_TEST__\n#include "needed.h"\n{others}#endif\n'
    for body, is_needed in ((HIDDEN, True), ("", False)):
        (tmp_path / "kernel.cpp").write_text(f"{header}__aicore__ void f() {{\n{body}\n}}")
        assert ("declared" in preprocessed(tmp_path / "kernel.cpp")) == is_needed


def test_a_copy_keeps_its_lines_and_its_headers(tmp_path):
    (tmp_path / "beside.h").write_text("found")
    (tmp_path / "kernel.cpp").write_text(
        '#include "beside.h"\nvoid run() { add<0><<<8,\n0>>>(x); }\n__FILE__:__LINE__'
    )
    code = preprocessed(tmp_path / "kernel.cpp")
    assert "<<<" not in code
    assert code.split()[0] == "found"
    assert code.split()[-1] == f'"{tmp_path}/kernel.cpp":4'
