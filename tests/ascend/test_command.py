"""`opvet kernel` and `opvet audit`, on operators laid out as CANN's repositories lay them out."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from opvet.audit.ascend_mutants import mutants_in
from opvet.toolchain.events import Event

ROOT = Path(__file__).parents[2]
EXAMPLE, REPOSITORY = ROOT / "examples/ascend", Path(__file__).with_name("repository")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opvet(*arguments):
    command = [sys.executable, "-m", "opvet", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def cases(*arguments):
    """By the last part of their id: the status, the kinds, and the messages."""
    done = opvet(*arguments, "--json", "report.json")
    assert done.returncode < 2, done.stderr
    return {
        case["id"].rpartition("::")[2]: (
            case["status"],
            [each["kind"] for each in case["findings"]],
            "\n".join(each["message"] for each in case["findings"]),
        )
        for case in json.loads(Path("report.json").read_text())["cases"]
    }


def example(name="add", **edits):
    """A copy of the example, with (old, new) replaced in add.cpp, add.h or test_add.cpp."""
    folder = shutil.copytree(EXAMPLE, Path(name))
    for file, (old, new) in edits.items():
        path = folder / {"kernel": "add.cpp", "header": "add.h", "test": "test_add.cpp"}[file]
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
    return folder / "test_add.cpp"


def test_the_reviews_test_is_flagged_before_its_fix_and_passes_after():
    found = cases("kernel", EXAMPLE / "test_add.cpp")
    assert found["Add.BeforeReview"][:2] == ("inconclusive", ["unchecked", "uninitialized"])
    assert re.search(r"neither fills its inputs.*\n.*--fix FILE", found["Add.BeforeReview"][2])
    assert found["Add.AfterReview"] == ("passed", [], "")


def test_a_wrong_kernel_fails_however_its_files_were_saved():
    test = example('算子 $x "error" \\ #1:2', kernel=("Add(sum", "Sub(sum"))
    for path in test.parent.glob("add.*"):
        text = path.read_bytes().replace(b"\n", b"\r\n")
        path.write_bytes(b"\xef\xbb\xbf" + text + "// 加法\r\n".encode("gbk"))
    status, kinds, said = cases("kernel", test)["Add.AfterReview"]
    assert (status, kinds[0]) == ("failed", "assertion")
    assert "element 1" in said


@pytest.mark.parametrize(
    ("old", "new", "status", "kind", "words"),
    [
        ("Add(sum", "Scatter(sum", "unsupported", "unsupported", "misspelt: Scatter."),
        (
            "pipe.InitBuffer(sums",
            "pipe.InitBufPool(sums",
            "unsupported",
            "unsupported",
            "InitBufPool",
        ),
        (
            "using",
            '#include "simt_api/common_functions.h"\nusing',
            "unsupported",
            "unsupported",
            "simt_api/common_functions.h",
        ),
        ("Add(sum", "Add(summ", "failed", "compile-error", "summ"),
        ("float> xs", "DTYPE_X> xs", "failed", "compile-error", "-D DTYPE_X=float"),
    ],
)
@pytest.mark.slow
def test_a_build_that_fails_says_whose_fault_it_is(old, new, status, kind, words):
    ((found, kinds, said),) = cases("kernel", example(kernel=(old, new))).values()
    assert (found, kinds) == (status, [kind])
    assert words in said


def test_a_hang_names_the_kernels_line():
    test = example(kernel=("  TPipe pipe;", "  while (share) continue;\n  TPipe pipe;"))
    _, kinds, said = cases("kernel", test, "-k", "After", "--timeout", "0.5")["Add.AfterReview"]
    assert kinds == ["timeout"]
    assert re.search(r"at add/add\.cpp:\d+", said)


@pytest.mark.slow
def test_an_operator_folder_runs_unchanged_and_is_left_untouched():
    def contents():
        return {path: path.read_bytes() for path in REPOSITORY.rglob("*") if path.is_file()}

    before = contents()
    found = cases("kernel", REPOSITORY / "math/triple")
    assert found["Triple.AssertsItsScript"] == ("passed", [], "")
    assert found["Triple.IgnoresItsScript"][:2] == ("inconclusive", ["unchecked"])
    assert (
        "failure of `cd triple_data && python3 compare.py`" in found["Triple.IgnoresItsScript"][2]
    )
    assert "breaks down (ModuleNotFoundError" in found["Triple.IgnoresABrokenScript"][2]
    assert re.search(r"never runs \S*compare.py", found["Triple.IgnoresItsSetUp"][2])
    assert found["Triple.ChecksThatNothingIsWritten"][0] == "passed"
    assert found["Triple.UsesTheWrongKey"][:2] == ("inconclusive", ["unchecked"])
    assert found["Triple.IgnoresARejection"][:2] == ("failed", ["assertion"])
    assert found["Triple.IgnoresABrokenScript"][:2] == ("inconclusive", ["unchecked"])
    assert "Write ASSERT_EQ" not in found["Triple.IgnoresItsSetUp"][2]
    assert contents() == before


def test_a_pass_that_does_not_rest_on_the_output_is_no_pass():
    more = f"""
        #define ONCE(name) ASSERT_EQ(mkdir("{Path.cwd()}/" name, 0700), 0)
        #define COMPARE(command) Launch(); system(command); EXPECT_EQ(z[0], 0)
        TEST_F(Add, FailsItsSecondStart) {{ ONCE("before"); Launch(); }}
        TEST_F(Add, FailsItsSecondEnd) {{ Launch(); ONCE("after"); }}
        TEST_F(Add, IgnoresAComparison) {{ Fill(x, y); COMPARE("cmp /dev/null /dev/zero"); }}
        TEST_F(Add, FailsToTidyUp) {{ Fill(x, y); COMPARE("rm absent"); }}
    """
    fill = "void Fill(float* x, float* y) { memset(x, 0, 8192), memset(y, 0, 8192); }"
    test = example(test=("// Fills nothing", f"{fill}{more}\n//"))
    found = cases("kernel", test, "-k", "not Review")
    assert {name: (status, kinds[0]) for name, (status, kinds, _) in found.items()} == {
        "Add.FailsItsSecondStart": ("inconclusive", "unchecked"),
        "Add.FailsItsSecondEnd": ("inconclusive", "unchecked"),
        "Add.IgnoresAComparison": ("inconclusive", "unchecked"),
        "Add.FailsToTidyUp": ("passed", "note"),
    }
    Path("after").rmdir()
    ((status, _, said),) = cases("audit", f"{test}::Add.FailsItsSecondEnd").values()
    assert (status, "cannot be run twice" in said) == ("inconclusive", True)


def test_a_kernel_is_not_guessed_where_two_files_define_it():
    test = example(kernel=("Add(sum", "INSTRUCTION(sum"))
    for name in ("one.cpp", "two.cpp"):
        shutil.copy("add/add.cpp", f"add/{name}")
    Path("add/add.cpp").unlink()
    assert "Both add/one.cpp and add/two.cpp define add" in opvet("kernel", test).stderr
    found = cases("kernel", test, "add/two.cpp", "-D", "INSTRUCTION=Add")
    assert found["Add.AfterReview"][0] == "passed"


def test_every_gtest_file_of_a_folder_gets_a_verdict():
    Path("all/build").mkdir(parents=True)
    Path("all/build/test_add.cpp").write_text("#if 0\nTEST(A, B) { ICPU_RUN_KF(add); }\n#endif")
    Path("all/arch35").mkdir()
    shutil.copy(EXAMPLE / "test_add.cpp", "all/arch35")
    Path("all/test_tiling.cpp").write_text("TEST(Host, Tiling) {}")
    found = {name: (status, said) for name, (status, _, said) in cases("kernel", "all").items()}
    assert {status for status, _ in found.values()} == {"skipped"}
    assert "leaves out every case" in found["all/build/test_add.cpp"][1]
    assert "--soc 950" in found["all/arch35/test_add.cpp"][1]
    assert "no kernel test" in found["all/test_tiling.cpp"][1]
    assert set(cases("audit", "all")) == {"all/build/test_add.cpp", "all/arch35/test_add.cpp"}


def test_the_chip_decides_the_limits():
    test = example(kernel=("  TPipe pipe;", "  SyncAll();\n  TPipe pipe;"))
    assert cases("kernel", test, "--soc", "310B")["Add.AfterReview"][1] == ["capacity"]


def test_a_users_own_build_enforces_the_rules():
    example(kernel=("DataCopy(zs[done]", "DataCopy(zs[done + (GetBlockIdx() == 7)]"))
    flags = shlex.split(opvet("kernel", "--cflags").stdout)
    Path("main.cpp").write_text(
        '#include "add/add.cpp"\n#include "tikicpulib.h"\nint main() {'
        "auto m = [] { return (uint8_t*)GmAlloc(8192); }; AddTiling t{2048, 8};"
        "ICPU_RUN_KF(add, 8, m(), m(), m(), nullptr, (uint8_t*)&t); }"
    )
    flags += ["-Werror", "-shared", "-fPIC"]
    subprocess.run(["g++", *flags, "main.cpp", "-o", "all.so"], check=True)
    subprocess.run(["g++", "./all.so"], check=True)
    done = subprocess.run(["./a.out"], capture_output=True, text=True)
    assert done.returncode != 0
    assert re.search(r"out-of-bounds: .* 4 bytes past .*\n.*add\.cpp:\d+.*core 7", done.stderr)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Give a kernel's gtest file"),
        (["gone.cpp"], "does not exist"),
        (["."], "holds no gtest file"),
        ([EXAMPLE / "test_add.py"], "not a C++ file"),
        ([EXAMPLE / "add.cpp"], "No case found"),
        ([EXAMPLE, "--soc", "4090"], "no chip"),
        ([EXAMPLE, "-I", "gone"], "no such folder"),
    ],
)
def test_misuse_is_explained(arguments, words):
    done = opvet("kernel", *arguments)
    assert done.returncode == 2
    assert words in done.stderr


def test_the_manual_lists_the_api_that_the_headers_have():
    assert opvet("kernel", "--api").stdout in (ROOT / "docs/reference/ascend.md").read_text()


def survivors(*arguments):
    found = cases("audit", *arguments)
    return {name: said for name, (_, kinds, said) in found.items() if "survived" in kinds}, len(
        found
    )


def test_an_audit_scores_the_reviews_test_nothing_before_and_everything_after():
    before, planted = survivors(f"{EXAMPLE}/test_add.cpp::Add.BeforeReview")
    assert len(before) == planted >= 15
    assert survivors(f"{EXAMPLE}/test_add.cpp::Add.AfterReview") == ({}, planted)


def test_an_audit_says_what_a_weak_test_lacks():
    first = example(test=("at < kLength; ++at) EXPECT", "at < 1; ++at) EXPECT"))
    found, planted = survivors(f"{first}::Add.AfterReview")
    assert 0 < len(found) < planted
    assert "Only element 0 of z is read" in found["one-element[z]"]
    ones = example("ones", test=("x[at] = at;\n    y[at] = 2.0f * at;", "x[at] = y[at] = 1;"))
    hidden = {
        name.split("[")[0]: said for name, said in survivors(f"{ones}::Add.AfterReview")[0].items()
    }
    assert all(
        "data hides it" in hidden[name] for name in ("shifted", "wrong-offset", "ignored-offset")
    )


def test_an_audit_mutates_every_output():
    def output(serial):
        return Event("output", (b"%d" % serial, b"y%d" % serial, b"float", b"64", b"4", b""))

    assert "one-element[y5]" in mutants_in([output(serial) for serial in range(6)])


def test_an_audit_sees_a_launch_from_python():
    Path("test_it.py").write_text(
        "import runpy, numpy as np\n"
        f"add = runpy.run_path({str(EXAMPLE / 'test_add.py')!r})['add']\n"
        "def test_it(): assert add(*np.ones((2, 512), 'f4'))[0] == 2"
    )
    found, planted = survivors("test_it.py")
    assert "last-element" in found
    assert len(found) < planted


def test_an_audit_runs_scripts_and_leaves_out_dead_instructions():
    test = REPOSITORY / "math/triple/tests/ut/op_kernel/test_triple.cpp"
    found = cases("audit", f"{test}::Triple.AssertsItsScript")
    statuses = {name.split(" ")[0]: status for name, (status, _, _) in found.items()}
    for idle in ("wrong-instruction[Abs", "wrong-instruction[Add", "swapped-operands[Sub"):
        assert statuses.pop(idle) == "skipped"
    assert set(statuses.values()) == {"passed"}


def test_tests_that_call_the_tiling_get_the_usual_verdicts():
    found = cases("kernel", REPOSITORY / "math/scale")
    assert {name: (status, kinds) for name, (status, kinds, _) in found.items()} == {
        "Scale.IsRightWhereCoresShareEvenly": ("passed", []),
        "Scale.IsTiledByHand": ("passed", ["note"]),
        "Scale.LosesItsTail": ("failed", ["assertion"]),
        "Scale.ChecksOnlyTheTiling": ("inconclusive", ["unchecked"]),
        "Tiling.ChecksTheKey": ("passed", []),
        "Tiling.ChecksTheBlocks": ("passed", []),
        "Tiling.ChecksTheData": ("passed", []),
        "Tiling.ChecksARefusal": ("passed", []),
        "Tiling.ChecksOnlySuccess": ("inconclusive", ["unchecked"]),
        "Tiling.CallsNothing": ("inconclusive", ["unchecked"]),
        "Tiling.IsRefused": ("failed", ["assertion"]),
        "Tiling.Crashes": ("failed", ["crash"]),
        "Tiling.NeedsTheLibrary": ("unsupported", ["unsupported"]),
        "Tiling.IsForAnotherChip": ("unsupported", ["unsupported"]),
    }
    assert "-DDTYPE_X=float" in found["Scale.IsTiledByHand"][2]
    assert "7 is no multiple of 8" in found["Tiling.IsRefused"][2]
    assert "--soc Ascend950" in found["Tiling.IsForAnotherChip"][2]
