"""Tests and their kernels are found, however they are written and wherever they lie."""

from pathlib import Path

import pytest

from opvet import UsageError
from opvet.ascend.chips import chip_named
from opvet.ascend.generated import generated_tiling
from opvet.ascend.layout import describe, find_tests
from opvet.ascend.scratch import data_copies, scratch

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


@pytest.mark.parametrize(
    ("forced", "header", "is_used"),
    [
        ("_tiling.h", "#define DTYPE_X half", True),
        ("_tiling_def.h", "#define DTYPE_X half", False),
        ("_tiling_def.h", "struct AddTiling { int length; };", True),
    ],
)
def test_a_tiling_header_reaches_the_kernel_as_the_repository_says(
    tmp_path, forced, header, is_used
):
    home = "math/add/tests/ut/op_kernel"
    files = {
        "cmake/ut.cmake": f'if(EXISTS "${{folder}}/${{opName}}{forced}")',
        "tests/ut/op_kernel/data_utils.h": "",
        "math/add/op_kernel/add.cpp": KERNEL,
        f"{home}/test_add.cpp": TEST,
        f"{home}/add_tiling.h": header,
    }
    write(tmp_path, files)
    found = describe(tmp_path / home / "test_add.cpp", "", [], [], []).tiling_header
    assert found == (tmp_path / home / "add_tiling.h" if is_used else None)


def test_a_tiling_struct_comes_from_the_chips_folder_or_from_a_dependency(tmp_path):
    def declared(name, field):
        return (
            f"BEGIN_TILING_DATA_DEF({name}Data) TILING_DATA_FIELD_DEF(int, {field});"
            f"END_TILING_DATA_DEF; REGISTER_TILING_DATA_CLASS({name}, {name}Data)"
        )

    files = {
        "math/add/op_host/arch22/tiling.h": declared("Add", "older") + declared("AddV2", "more"),
        "math/add/op_host/arch35/tiling.h": declared("Add", "newer"),
        "math/add_v2/CMakeLists.txt": "add_modules_sources(DEPENDENCIES add)",
    }
    write(tmp_path, files)
    for operator, soc, due, other in (
        ("add", "910B", "older", "newer"),
        ("add", "950", "newer", "older"),
        ("add_v2", "910B", "OpvetTiling = AddV2Data", "newer"),
    ):
        (header,) = generated_tiling(tmp_path / "math" / operator, chip_named(soc), "")
        assert due in header.read_text()
        assert other not in header.read_text()


def test_a_script_that_cmake_copies_is_in_the_working_folder(tmp_path):
    sources = "${CMAKE_CURRENT_SOURCE_DIR}/data/make.py data/unused.py"
    files = {
        "test.cpp": f'{TEST} auto command = "python make.py && python lost.py";',
        "add.cpp": KERNEL,
        "CMakeLists.txt": f"add_custom_command(COMMAND cmake -E copy {sources} ${{TO}})",
    }
    write(tmp_path, files | {f"data/{name}.py": name for name in ("make", "unused", "lost")})
    with scratch(data_copies(describe(tmp_path / "test.cpp", "", [], [], []))) as place:
        assert {x.name: x.read_text() for x in place.folder.iterdir()} == {"make.py": "make"}
