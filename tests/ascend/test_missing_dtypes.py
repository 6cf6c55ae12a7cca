"""A DTYPE_ macro that nobody defines is inferred only where one choice alone fits."""

from dataclasses import replace
from pathlib import Path

import pytest

from opvet.ascend.layout import describe
from opvet.ascend.missing_dtypes import inferred_dtypes

TEST = Path(__file__).with_name("repository") / "math/scale/tests/ut/op_kernel/test_scale.cpp"


@pytest.mark.parametrize(
    ("lacking", "code", "given", "flags"),
    [
        ("DTYPE_X", "sizeof(bfloat16_t), sizeof(int)", [], ["-DDTYPE_X=bfloat16_t"]),
        ("ORIG_DTYPE_Y", "sizeof(float)", [], ["-DORIG_DTYPE_Y=DT_FLOAT"]),
        ("DTYPE_X", "sizeof(bfloat16_t), sizeof(float)", ["DTYPE_Y=float"], ["-DDTYPE_X=float"]),
        ("DTYPE_X", "sizeof(bfloat16_t), sizeof(float)", [], []),
        ("DTYPE_X", "sizeof(float)", ["DTYPE_Y=bfloat16_t"], []),
        ("DTYPE_X", "#define DTYPE_X float", [], ["-DDTYPE_X=float"]),
        ("DTYPE_X", "sizeof(half)", [], []),
        ("DTYPE_Z", "sizeof(float)", [], []),
    ],
)
def test_a_type_must_fit_the_definition_and_the_test(lacking, code, given, flags):
    test = replace(describe(TEST, "", [], given, []), code={TEST: code})
    log = f"scale.cpp:1:1: error: use of undeclared identifier '{lacking}'"
    assert inferred_dtypes(test, log) == flags


def test_a_macro_that_the_compiler_only_quotes_is_inferred_too():
    test = replace(describe(TEST, "", [], [], []), code={TEST: "sizeof(float)"})
    log = (
        "scale.cpp:1:7: error: use of undeclared identifier 'DTYPE_X'\nScale<DTYPE_X, DTYPE_Y> op;"
    )
    assert inferred_dtypes(test, log) == ["-DDTYPE_X=float", "-DDTYPE_Y=float"]
