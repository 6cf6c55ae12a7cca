"""Edits and patches, with no compiler."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opvet.repair.cpp_edits import CppFile, Site, string_literal
from opvet.repair.data_edits import VARIATIONS, whole, wider
from opvet.repair.mirror import Mirror
from opvet.repair.patch import Edit, base_folder, edited, patch_of
from opvet.repair.script_edits import Script
from opvet.repair.source_numbers import allocated_shape, tiling_fields

PIECES = [b"a", b" ", b"\n", b"\r\n", b"\r", b"\xef\xbb\xbf", "加".encode("gbk"), b"-- ", b"\\"]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=20).map(b"".join)


@settings(max_examples=25)
@given(TEXTS, TEXTS, st.integers(0, 9), st.sampled_from(["a.cpp", "算子 x/b c.py", 'q"\\.h']))
def test_git_makes_of_a_patch_exactly_what_was_edited(content, added, at, name):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        at, text = min(at, len(content)), added.decode("latin-1")
        edits = [Edit(str(path), at, at, text), Edit(f"{path}.new", 0, 0, text)] * 2
        wanted = edited(edits)
        assert wanted[path] == content[:at] + added + content[at:]
        patch = patch_of(edits, Path(folder))
        subprocess.run(["git", "apply"], input=patch, cwd=folder, check=True, capture_output=True)
        assert {each: each.read_bytes() for each in wanted} == wanted


def test_a_patch_counts_from_the_top_of_a_git_repository(tmp_path):
    (tmp_path / ".git").mkdir()
    assert base_folder([Edit(str(tmp_path / "a/b/test.cpp"), 0, 0, "")]) == tmp_path


def test_a_mirror_takes_every_write_and_passes_none_on(tmp_path):
    for name in ("tree/tests/test.cpp", "tree/elsewhere/script.py", "top/_"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("old")
    (tmp_path / "tree/tests/linked").symlink_to(tmp_path / "tree/elsewhere")
    script, new = tmp_path / "tree/elsewhere/script.py", tmp_path / "tree/tests/new.h"
    mirror = Mirror(tmp_path / "top", new.parent)
    mirror.hold({script: b"new", new: b"new"})
    assert (mirror.image(script).read_text(), script.read_text(), new.exists()) == (
        "new",
        "old",
        False,
    )
    mirror.hold({})
    assert (mirror.image(script).read_text(), mirror.image(new).exists()) == ("old", False)


def site_in(tmp_path, body, callee="system", result_type="int"):
    (path := tmp_path / "test.cpp").write_text(f"TEST(A, B) {{\n  {body}\n}}\n")
    file = CppFile(path)
    return Site(file, file.functions[0], file.tokens.words.index(callee), result_type)


def body_after(edits):
    (content,) = edited(edits).values()
    return content.decode().removeprefix("TEST(A, B) {\n  ").removesuffix("\n}\n")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('system("a;" /* ) */ "b");  // c', 'EXPECT_EQ(system("a;" /* ) */ "b"), 0);  // c'),
        ("(void)std::system(x.c_str());", "EXPECT_EQ(std::system(x.c_str()), 0);"),
        ("if (a) system(x);", "if (a) EXPECT_EQ(system(x), 0);"),
        (
            "int r = system(x);  // c\n  f(r);",
            "int r = system(x);  // c\n  EXPECT_EQ(r, 0);\n  f(r);",
        ),
    ],
)
def test_a_dropped_status_is_asserted_on(tmp_path, before, after):
    site = site_in(tmp_path, before)
    assert not site.is_asserted
    assert body_after(site.assertion()) == after
    assert site_in(tmp_path, after).is_asserted


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f();\n  RUN(k,\n      x)\n  g();", "f();\n  A;\n  RUN(k,\n      x)\n  B;\n  g();"),
        ("for (int i = 0; i < 2; ++i) RUN(k);", "for (int i = 0; i < 2; ++i) { A; RUN(k); B; }"),
        ("f(); RUN(k); g();", "f(); A; RUN(k); B; g();"),
    ],
)
def test_statements_stay_with_the_launch_that_they_surround(tmp_path, before, after):
    assert body_after(site_in(tmp_path, before, "RUN").surrounded(["A;"], ["B;"])) == after


def test_arguments_are_spelt_without_their_casts(tmp_path):
    call = "RUN(k, (uint8_t*)(x), reinterpret_cast<uint8_t*>(y), all[0], f(a, b));"
    assert site_in(tmp_path, call, "RUN").arguments == ["k", "x", "y", "all[0]", "f(a, b)"]


def test_a_string_is_the_same_bytes_in_any_encoding():
    assert string_literal('加"\\') == r'"\345\212\240\"\\"'


def status_of(source):
    try:
        exec(compile(source, "script", "exec"), {})
    except SystemExit as exit:
        return exit.code
    return 0


@pytest.mark.parametrize(
    "script",
    [
        "def same():\n\treturn GOOD\nok = same()\nprint(ok)",
        "import sys\ndef same():\n  r = GOOD\n  return r\ndef f():\n  return same()\nf()\n",
        "for _ in 'ab':\n    if GOOD:\n        print('ok')\n    else:\n        print('失败')\n",
        "def f():\n    if not GOOD:\n        print(f'{1} mismatch')\n        return 5\nf()\n",
        "# coding: gbk\r\ndef same(x):\r\n    return GOOD\r\nsame('加法')  # 加法\r\n",
    ],
)
def test_a_script_gets_the_status_of_its_verdict(tmp_path, script):
    encoding = "gbk" if "gbk" in script else "utf-8-sig"
    (path := tmp_path / "compare.py").write_bytes(script.replace("GOOD", "0 == 0").encode(encoding))
    patched = edited(next(Script(path).exit_statuses()))[path]
    assert (status_of(patched), status_of(patched.replace(b"0 == 0", b"0 == 1"))) == (0, 1)


def test_only_the_constants_that_are_saved_as_inputs_are_varied(tmp_path):
    lines = ["x = np.full(n, 3, dtype=t)", "scale = np.ones(n)", "x.tofile(a)", "scale.tofile(b)"]
    (path := tmp_path / "data.py").write_text("\n".join(lines))
    first, *others = edited(VARIATIONS[0](Script(path), {3}))[path].decode().splitlines()
    assert first == "x = (np.random.default_rng(0).uniform(0.5, 1.5, n) * (3)).astype(t)"
    assert others == lines[1:]


@pytest.mark.parametrize(
    ("change", "dtype", "is_wide"),
    [(whole, "int32", True), (whole, "float32", False), (wider, "float32", True)],
)
def test_the_expected_values_follow_inputs_that_are_widened(tmp_path, change, dtype, is_wide):
    lines = ["x = np.random.rand(64) * 2 - 1", "y = -x", "x.astype(t).tofile(a)"]
    (path := tmp_path / "data.py").write_text("\n".join([*lines, "y.astype(t).tofile(b)"]))
    names = {"np": np, "t": dtype, "a": tmp_path / "x", "b": tmp_path / "y"}
    exec(edited(change(Script(path), {3}))[path], names)
    x, y = (np.fromfile(names[each], dtype) for each in "ab")
    assert ((y == -x).all(), x.min() < -10, x.max() > 10) == (True, is_wide, is_wide)


@pytest.mark.parametrize(
    ("size", "shape"),
    [
        ("rows * 8UL * sizeof(half)", (4, 8)),
        ("bytes", (4, 8)),
        ("32 * 2", (32,)),
        ("(61 + 31) / 32 * 32", None),
        ("rows * unknown", None),
        ("rows * sizeof(half)", None),
    ],
)
def test_a_shape_is_read_only_from_a_plain_product(size, shape):
    code = (
        f"int rows = 4, bytes = rows * 8 * sizeof(T);\nauto x = static_cast<T*>(GmAlloc({size}));"
    )
    assert allocated_shape(code, "x", 64, 2) == shape


def test_tiling_fields_are_read_where_they_are_plain_numbers():
    code = "int n = 4; t->rows = n; t->eps = 1e-5f; t.mean = 1 / n; t->low = -2; t->on = true;"
    assert tiling_fields(code) == {"rows": 4, "eps": 1e-5, "low": -2, "on": 1}
