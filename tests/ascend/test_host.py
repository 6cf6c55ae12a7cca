"""An operator's definition, shape inference and tiling run with no toolkit."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opvet import Inconclusive, Mismatch, UsageError
from opvet.ascend.api import INCLUDE
from opvet.ascend.chips import chip_named
from opvet.ascend.host import Host, Node, Refusal, TensorSpec
from opvet.toolchain.compiler import find_compiler

OPERATORS = Path(__file__).with_name("repository") / "math"
CHIP = chip_named("910B")


@pytest.fixture(scope="module")
def scale():
    with Host(OPERATORS / "scale", CHIP) as host:
        yield host


@pytest.fixture(scope="module")
def pick():
    with Host(OPERATORS / "pick", CHIP) as host:
        yield host


def scaling(shape=(768,), bias=None, count=None, **attributes):
    x = (TensorSpec(shape, "float32"),)
    biases = () if bias is None else (TensorSpec(bias, "float32"),)
    counts = () if count is None else (TensorSpec((), "int32", value=np.int32(count).tobytes()),)
    return Node((x, biases, counts), (x,), attributes)


def picking(*shapes, **attributes):
    xs = tuple(TensorSpec(shape, "float16") for shape in shapes)
    return Node((xs,), ((TensorSpec((), "float16"),),), attributes)


def test_a_definition_lists_every_combination_of_types(scale):
    x, bias, count = scale.definition.inputs
    assert list(zip(x.dtypes, count.dtypes, strict=True)) == [
        ("float32", "int32"),
        ("float32", "int64"),
        ("bfloat16", "int32"),
        ("bfloat16", "int64"),
    ]
    assert bias.dtypes == scale.definition.outputs[0].dtypes == x.dtypes
    assert (x.presence, bias.presence, x.formats) == ("required", "optional", ("ND",) * 4)
    assert [each.is_value_dependent for each in (x, bias, count)] == [False, False, True]
    assert [each.default for each in scale.definition.attributes] == [2.0, "", ((1,), (2, 3))]
    wanted = {"DTYPE_Y=bfloat16_t", "ORIG_DTYPE_COUNT=DT_INT64", "FORMAT_X=FORMAT_ND"}
    assert wanted <= set(scale.definition.kernel_defines(3))


def test_another_chip_has_its_own_configuration_and_figures():
    with Host(OPERATORS / "scale", chip_named("310P")) as host:
        assert host.definition.outputs[0].dtypes == ("float16", "float16")
        assert host.definition.settings == {"opFile.value": "scale_small"}
        tiling = host.tile(scaling())
        assert (tiling.blocks, tiling.workspace) == (8, 2 << 20)
        assert host.fields(tiling)["room"] == 256 << 10


def test_a_chip_that_the_operator_does_not_declare_is_refused():
    with pytest.raises(UsageError, match="ascend910b, ascend310p"):
        Host(OPERATORS / "scale", chip_named("310B"))


SHAPES = st.lists(st.integers(0, 3), max_size=3).map(tuple)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(SHAPES, SHAPES)
def test_shape_inference_broadcasts_as_numpy_does(scale, left, right):
    outputs = scale.infer(scaling(left, bias=right))
    if isinstance(outputs, Refusal):
        with pytest.raises(ValueError, match="broadcast"):
            np.broadcast_shapes(left, right)
    else:
        assert outputs[0][0].shape == np.broadcast_shapes(left, right)


def test_an_output_that_follows_an_input_needs_no_inference(pick):
    assert pick.infer(picking((2, 3)))[0][0].shape == (2, 3)


def test_a_tiling_gets_the_chips_figures_and_gives_its_fields_by_name(scale):
    tiling = scale.tile(scaling(factor=0.5, marks=((), (-4, 7))))
    assert (tiling.key, tiling.blocks, tiling.workspace) == (1, 48, 16 << 20)
    assert scale.fields(tiling) == {
        "calls": 1,
        "split.share": 16,
        "factor": 0.5,
        "room": (192 << 10) - 256,
        "marks": [-4, 7],
    }


def test_a_tiling_reads_a_constant_that_comes_after_an_absent_input(scale):
    assert scale.tile(scaling(count=24)).blocks == 3


def test_no_call_depends_on_those_before_it(scale):
    assert scale.tile(scaling()) == scale.tile(scaling())


@pytest.mark.parametrize(
    ("asked", "holds"),
    [
        ({"factor": 0.5}, "seen.split.share == 16 && seen.factor == 0.5 && seen.marks[1] == 3"),
        ({"trouble": "softmax"}, "seen.first && seen.softmax.srcM == 6 && seen.softmax.srcK == 8"),
    ],
)
def test_the_kernel_sees_the_struct_as_the_host_wrote_it(scale, tmp_path, asked, holds):
    tiling = scale.tile(scaling(**asked))
    source, listed = tmp_path / "read.cpp", ", ".join(map(str, tiling.data))
    (header,) = scale.tiling_header(tiling.key)
    source.write_text(
        f'#include "{INCLUDE}/opvet/ascend/library_tiling.h"\n'
        f'using namespace AscendC::tiling;\n#include "{header}"\n'
        f"struct Bytes {{ unsigned char all[{len(tiling.data)}]; }};\n"
        f"constexpr auto seen = __builtin_bit_cast(OpvetTiling, Bytes{{{listed}}});\n"
        f"static_assert({holds});\n"
    )
    command = [find_compiler().path, "-std=c++17", "-fsyntax-only", source]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_refusal_has_the_operators_reason_and_line(scale):
    refusal = scale.tile(scaling((7,)))
    assert refusal.reason == "7 is no multiple of 8"
    assert Path(refusal.places[0].file).name == "scale_tiling.cpp"


@pytest.mark.parametrize(
    ("trouble", "verdict", "kind", "said"),
    [
        ("crash", Mismatch, "crash", "scale_tiling.cpp:"),
        ("exit", Mismatch, "crash", "exit status 0"),
        ("norm", Inconclusive, "unsupported", "GetGroupNormNDTilingInfo"),
        ("function", Inconclusive, "unsupported", "optiling::TileWithRegisters"),
        ("class", Inconclusive, "unsupported", "a class"),
    ],
)
def test_trouble_in_one_call_is_its_finding_alone(scale, trouble, verdict, kind, said):
    with pytest.raises(verdict, match=said) as raised:
        scale.tile(scaling(trouble=trouble))
    assert [each.kind for each in raised.value.findings] == [kind]
    assert scale.tile(scaling()).blocks == 48


def test_a_tiling_that_hangs_is_stopped_at_its_line():
    with Host(OPERATORS / "scale", CHIP, timeout=1) as host:
        with pytest.raises(Mismatch, match=r"(?s)Stopped after 1 s.*scale_tiling\.cpp:"):
            host.tile(scaling(trouble="hang"))
        assert host.tile(scaling()).blocks == 48


@pytest.mark.parametrize(
    ("attributes", "said"),
    [({}, "no default"), ({"is_wide": 3}, "takes bool"), ({"wide": True}, "It has: is_wide")],
)
def test_wrong_attributes_are_misuse(pick, attributes, said):
    with pytest.raises(UsageError, match=said):
        pick.tile(picking((1,), **attributes))


def test_a_template_key_packs_its_arguments_from_the_low_bit_up(pick):
    tiling = pick.tile(picking((2, 3), is_wide=True))
    # float16 is type 1, and the rank 2 is second in its list.
    assert tiling.key == 1 | 1 << 8 | 1 << 12
    assert tiling.template_arguments == ("half", "2", "true")
    assert len(pick.template_keys) == 4


@pytest.mark.parametrize("rank", [3, 4], ids=["not selected", "not declared"])
def test_a_key_with_no_kernel_has_no_arguments(pick, rank):
    assert pick.tile(picking((1,) * rank, is_wide=False)).template_arguments is None


def test_a_plain_struct_is_read_by_name_too(pick):
    fields = pick.fields(pick.tile(picking((2, 3), (4,), is_wide=True)))
    assert (fields["is_wide"], fields["lengths"]) == (True, [6, 4, 0])
    assert fields["corners[1].column"] == -5


@pytest.mark.parametrize(
    ("old", "new", "verdict", "said"),
    [
        ("GetAttrs", "GetSomethingNew", Inconclusive, "GetSomethingNew"),
        ("../op_kernel/pick_key.h", "misspelt.h", Mismatch, "misspelt.h"),
        (".SetTiling(TilePick)", "", UsageError, "registers the operator's tiling"),
    ],
)
def test_code_that_cannot_be_built_says_whose_fault_that_is(tmp_path, old, new, verdict, said):
    source = shutil.copytree(OPERATORS / "pick", tmp_path / "pick") / "op_host/pick.cpp"
    source.write_text(source.read_text().replace(old, new))
    with pytest.raises(verdict, match=said):
        Host(tmp_path / "pick", CHIP)
