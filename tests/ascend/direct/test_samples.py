"""`opvet kernel` and `opvet audit` on samples, as newcomers save and run them."""

import json
import shutil
from pathlib import Path

import pytest
from warm import opvet

from opvet.ascend.direct.building import build_samples, sample_build_verdict
from opvet.ascend.direct.layout import find_samples
from opvet.ascend.direct.printed import complaint_in
from opvet.ascend.direct.suite import sample_tasks
from opvet.ascend.running import KernelOptions
from opvet.findings import Inconclusive, Mismatch
from opvet.suite import Notes

EXAMPLE = Path(__file__).parents[3] / "examples/ascend/scale"
VERIFY, DATA = "scripts/verify_result.py", "scripts/gen_data.py"
ONLY_PRINTS = VERIFY, "sys.exit(1)", "sys.exit(0)"
WRONG_VALUES = DATA, "(3 * x)", "(4 * x)"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One place for all, so that the program is built once."""
    return tmp_path_factory.mktemp("samples") / "我的 sample"


@pytest.fixture(autouse=True)
def example(folder, monkeypatch):
    shutil.copytree(EXAMPLE, folder)
    monkeypatch.chdir(folder.parent)
    yield
    shutil.rmtree(folder)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def judged(folder, *edits):
    for name, old, new in edits:
        edit(folder / name, old, new)
    request = KernelOptions([str(folder)])
    (task,) = sample_tasks(build_samples(find_samples(request)[0], request), 60)
    task.run(Notes())


def reported(*arguments):
    done = opvet(*arguments, "--json", "report.json")
    assert done.returncode < 2, done.stderr
    return json.loads(Path("report.json").read_text())["cases"]


def test_the_example_passes_and_its_folder_is_not_written_to(folder):
    before = sorted(folder.rglob("*"))
    (case,) = reported("kernel", folder.parent)
    assert (case["id"], case["status"]) == ("我的 sample/scale.asc::main", "passed")
    assert sorted(folder.rglob("*")) == before


def test_a_sample_whose_script_rejects_the_output_fails(folder):
    with pytest.raises(Mismatch, match=r"verify_result.py .* fails \(exit status 1\).\n.* 1024 of"):
        judged(folder, WRONG_VALUES)


def test_a_script_that_only_prints_its_verdict_is_unchecked(folder):
    with pytest.raises(Inconclusive, match=r"only prints `1024 of 1024 elements are wrong`. Have"):
        judged(folder, ONLY_PRINTS)


def test_a_rejection_that_is_only_printed_fails_whatever_its_words(folder):
    words = [(VERIFY, "are wrong", "passed"), (VERIFY, "The output is right", "error")]
    with pytest.raises(Mismatch, match=r"rejects the kernel's output. It prints `1024 of 1024"):
        judged(folder, ONLY_PRINTS, WRONG_VALUES, *words)


def test_wrong_elements_that_a_script_lists_and_tolerates_are_no_rejection(folder):
    tolerant = VERIFY, "    sys.exit(1)", "    if (output != golden).sum() > 9:\n        sys.exit()"
    with pytest.raises(Inconclusive, match="only leaves out `The output is right`"):
        judged(folder, tolerant, (DATA, "(3 * x)", "x[0] = 0\n(3 * x)"))


def test_expected_files_in_the_wrong_order_make_no_complaint():
    """The check of the indices is blind, so it approves of the corrupted ones too."""
    right, wrong = "values ok\nindices ok\npass", "value 1 is off\nindices ok\nfail"
    swapped = "value 2 is off\nindex 3 is off\nfail"
    assert complaint_in(right, wrong, [swapped, right]) == ""
    assert complaint_in(wrong, wrong, [swapped, right]) == "fail"


def test_a_script_that_prints_the_values_rejects_nothing(folder):
    with pytest.raises(Inconclusive, match="says the same of the real output and of the wrong"):
        judged(folder, WRONG_VALUES, (VERIFY, "if not np", "print(*output[:9])\nif False and np"))


@pytest.mark.parametrize(("script", "words"), [(DATA, "has no data"), (VERIFY, "was compared")])
def test_a_script_that_breaks_down_is_no_fault_of_the_kernel(folder, script, words):
    with pytest.raises(Inconclusive, match=rf"(?s){words}.*No module named 'nowhere'"):
        judged(folder, (script, "import numpy", "import nowhere, numpy"))


def test_each_scenario_is_a_case_however_the_files_were_saved(folder):
    edit(folder / "scale.asc", "(x, y, 3.0f);", "(x, y,  // 系数 <<<1>>>(\n FACTOR);")
    edit(folder / DATA, "(3 * x)", "import sys\n(int(sys.argv[1]) * x)")
    (folder / "CMakeLists.txt").write_text(
        'set(SCENARIO_NUM 2 CACHE STRING "场景: 2-3")\nadd_executable(demo scale.asc)\n'
        "target_compile_definitions(demo PRIVATE FACTOR=${SCENARIO_NUM}%3)\n"
    )
    (folder / "README.md").write_text(
        "运行\n```bash\npython3 ../scripts/gen_data.py $SCENARIO_NUM  # 数据\n./demo\n"
        "python3 ../scripts/verify_result.py output/output.bin output/golden.bin\n```\n"
    )
    for path in (each for each in folder.rglob("*") if each.is_file()):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    cases = reported("kernel", folder / "scale.asc")
    assert [(each["id"].rpartition("::")[2], each["status"]) for each in cases] == [
        ("SCENARIO_NUM-2", "passed"),
        ("SCENARIO_NUM-3", "failed"),
    ]


def test_a_compile_error_after_a_launch_of_several_lines_is_on_the_users_line(folder):
    source = folder / "scale.asc"
    edit(source, "scale<<<kBlocks, 0, stream>>>(x", "scale\n<<<kBlocks,\n0, stream>>>\n(x")
    edit(source, "aclrtFree(y);", "aclrtFree(y)")
    with pytest.raises(Mismatch) as caught:
        judged(folder)
    (finding,) = caught.value.findings
    assert (finding.kind, finding.places[0].file) == ("compile-error", str(source))
    assert source.read_text().splitlines()[finding.places[0].line - 1] == "  aclrtFree(y)"


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("error: unknown type name '__simd_vf__'", "register-based programming"),
        ("fatal error: 'simt_api/asc_simt.h' file not found", "SIMT"),
        ("fatal error: 'c_api/asc_simd.h' file not found", "the C API"),
        ("error: use of undeclared identifier 'aclrtMallocCached'", "this part of the runtime"),
    ],
)
def test_what_is_not_modelled_is_named(error, words):
    verdict = sample_build_verdict(f"/a.asc:3:1: {error}\n")
    assert isinstance(verdict, Inconclusive)
    assert f"does not model {words}" in str(verdict)


def test_the_audit_scores_a_sample(folder):
    edit(folder / VERIFY, "np.array_equal(output, golden)", "np.allclose(output, golden, 0.1)")
    cases = reported("audit", folder, "-k", "scaled or zeros")
    assert {each["details"]["fault"]: each["status"] for each in cases} == {
        "zeros[y]": "passed",
        "scaled[y]": "failed",
    }
