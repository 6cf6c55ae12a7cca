"""Every test file in a folder is found, once."""

from pathlib import Path

from opvet.cppdiff.sources import find_sources


def test_no_test_file_is_passed_over(tmp_path):
    files = {
        "build/in_a_folder_of_that_name.cpp": "GTEST_TEST(A, B) {}",
        "by_a_librarys_macro.cc": "#include <gtest/gtest.h>\nOPERATOR_CASE(abs) {}",
        "first.cpp": '#pragma once\n#include "second.cpp"\nTEST(A, First) {}',
        "second.cpp": '#pragma once\n#include "first.cpp"\nTEST(A, Second) {}',
        "main.cpp": "#include <gtest/gtest.h>\nint main() { return RUN_ALL_TESTS(); }",
        "out/CMakeCache.txt": "",
        "out/generated.cpp": "TEST(A, B) {}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    found = find_sources([str(tmp_path)], [])
    assert {Path(source.path).stem: list(source.written) for source in found} == {
        "in_a_folder_of_that_name": ["A.B"],
        "by_a_librarys_macro": [],
        "first": ["A.First", "A.Second"],
    }
