"""Tests and their kernels are found, however they are written and wherever they lie."""

from pathlib import Path

import pytest

from opvet import UsageError
from opvet.ascend.layout import describe, find_tests

KERNEL = 'extern "C" __global__ __aicore__ void add(GM_ADDR x) {}'
TEST = "TEST(A, B) { ICPU_RUN_KF(add, 1, x); }"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_no_kernel_test_is_passed_over(tmp_path):
    tests = {
        "build/a.cpp": TEST,
        "third_party/b.cpp": f"GTEST_{TEST}",
        "add/op_kernel/check.cpp": TEST,
        "add/op_host/c.cpp": f'auto text = R"("/*)"; {TEST} /**/',
        "d.cpp": "#include <launch.h>\nCASE(add)",
    }
    write(
        tmp_path, {**tests, "add/op_kernel/add.cpp": KERNEL, "inc/launch.h": f"#define CASE {TEST}"}
    )
    found, _ = find_tests([str(tmp_path)], "", [str(tmp_path / "inc")])
    assert found == {tmp_path / name: "" for name in tests}


def test_a_kernel_is_found_after_a_raw_string_and_not_inside_one(tmp_path):
    kernels = {"real.cpp": f'auto a = R"("/*)";\n{KERNEL} /**/', "text.cpp": f'R"({KERNEL})"'}
    write(tmp_path, {"test.cpp": TEST, **kernels})
    assert describe(tmp_path / "test.cpp", "", [], [], []).kernels == [tmp_path / "real.cpp"]


def test_a_named_kernel_that_the_linker_would_ignore_is_refused(tmp_path):
    write(
        tmp_path, {"test.cpp": f'#include "old.cpp"\n{TEST}', "old.cpp": KERNEL, "new.cpp": KERNEL}
    )
    test, old, new = (Path(tmp_path, f"{name}.cpp") for name in ("test", "old", "new"))
    assert describe(test, "", [], [], [old]).kernels == []
    with pytest.raises(UsageError, match="only the first would be run"):
        describe(test, "", [], [], [new])
