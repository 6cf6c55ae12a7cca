"""The command: settings, baselines, freshness and bad input."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from opvet.cli.main import app
from opvet.cppdiff import backends

SMALL = {
    "Small.Same": "passed",
    "Small.Differs": "failed",
    "Small.Lacking": "unsupported",
    "Small.Address": "inconclusive",
}
SAMPLE = Path(__file__).with_name("baseline-1.json")


def statuses(result):
    return {name: case["status"] for name, case in result.cases.items()}


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_file_as_people_save_it_gives_the_same_result_and_nothing_is_left(opvet, project):
    # The last letter's second byte is that of a backslash.
    comment = "// 测试 乗".encode("gbk")
    source = (project / "small.cpp").read_bytes().replace(b"// A comment.", comment)
    (project / "small.cpp").unlink()
    (project / "测试 $1.cc").write_bytes(b"\xef\xbb\xbf" + source.replace(b"\n", b"\r\n"))
    before = sorted(project.rglob("*"))
    result = opvet("diff", ".", cwd=project)
    assert statuses(result) == SMALL
    assert "测试 $1.cc:6: " in result.said("Small.Differs")
    assert sorted(project.rglob("*")) == before


def test_a_file_with_no_case_left_says_so(opvet, project):
    (project / "none.cpp").write_text("#include <gtest/gtest.h>\n#if 0\nCASE(1)\n#endif\n")
    assert statuses(opvet("diff", "none.cpp", cwd=project)) == {"(file)": "skipped"}


def test_only_the_selected_cases_run_and_each_once_on_each_library(opvet, project):
    log, body = project / "log", 'EXPECT_EQ(system("echo {0} >> \\"$LOG\\""), 0);'
    cases = (f"TEST(Logged, {name}) {{ {body.format(name)} }}\n" for name in ("A1", "B2", "A3"))
    (project / "logged.cpp").write_text("".join(cases))
    assert opvet("diff", "logged.cpp", "-k", "not B2", cwd=project, LOG=str(log)).code == 0
    assert log.read_text().split() == ["A1", "A1", "A3", "A3"]


def test_a_known_difference_passes_until_it_is_gone(opvet, project):
    entries = ["Small.Differs", "Small.Lacking", "Small.Address"]
    with (project / "opvet.toml").open("a") as file:
        file.writelines(f'[[known]]\ncase = "{name}"\nreason = "listed"\n' for name in entries)
    assert opvet("diff", "small.cpp", cwd=project).code == 0
    replace(project / "small.cpp", "get_device", "dim")
    result = opvet("diff", "small.cpp", cwd=project)
    assert (result.code, result.kinds("Small.Differs")) == (1, {"stale"})


def test_saved_results_stand_in_for_a_library(opvet, project):
    saved = opvet("diff", "small.cpp", "--backends", "left", "--save", "left.json", cwd=project)
    assert saved.code == 0
    (project / "moved").mkdir()
    moved = (project / "small.cpp").rename(project / "moved/small.cpp")
    later = ("diff", moved, "--baseline", "left.json", "--backends")
    result = opvet(*later, "right", cwd=project)
    assert statuses(result) == SMALL
    assert "saved left -1, right 0" in result.said("Small.Differs")
    replace(moved, "OPVET_RECORD(at::arange(2, 3))", "OPVET_RECORD(at::arange(3, 3))")
    result = opvet(*later, "left", cwd=project)
    assert result.status("Small.Differs") == "passed"
    assert "Save the baseline again" in result.said("Small.Same")


def test_the_committed_baseline_opens_and_saving_some_cases_keeps_the_rest(opvet, project):
    copy = shutil.copy(SAMPLE, project)
    options = ("--backends", "right", "--baseline", copy)
    assert statuses(opvet("diff", "small.cpp", *options, cwd=project)) == SMALL
    opvet("diff", "small.cpp", "--backends", "right", "--save", copy, "-k", "Same", cwd=project)
    cases = {
        each["case"]: list(each["results"]) for each in json.loads(Path(copy).read_text())["cases"]
    }
    assert cases == {name: ["left"] for name in SMALL} | {"Small.Same": ["left", "right"]}


def test_a_changed_header_flag_or_library_is_never_stale(opvet, awkward):
    def library(number):
        source = f"int linked() {{ return {number}; }}".encode()
        command = ["c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", awkward / "libb.so"]
        subprocess.run([*command, "-Wl,-soname,libb.so"], input=source, check=True)

    for name in "ab":
        shutil.copytree(Path(__file__).with_name("project") / "mock/c10", awkward / name / "c10")
        (awkward / name / "deep.h").write_text("inline int deep() { return 1; }\n")
        (awkward / name / "lib.h").write_text('#pragma once\n#include "deep.h"\nint linked();\n')
    (awkward / "a.cpp").write_text("int linked() { return 1; }\n")
    (awkward / "opvet.toml").write_text(
        '[diff]\ncompare = ["a", "b"]\n'
        '[diff.backends.a]\ninclude = ["a"]\nsources = ["a.cpp"]\n'
        '[diff.backends.b]\ninclude = ["b"]\nlink = ["libb.so"]\nprecompile = ["lib.h"]\n'
    )
    (awkward / "test.cpp").write_text(
        "#include <lib.h>\n#include <c10/util/ArrayRef.h>\n"
        "TEST(Fresh, Header) { c10::ArrayRef<int>* used; OPVET_RECORD(deep()); }\n"
        "TEST(Fresh, Library) { OPVET_RECORD(linked()); }\n"
        "TEST(Fresh, Flag) { EXPECT_EQ(FLAG, 1); }\n"
    )
    library(1)
    assert opvet("diff", "test.cpp", "-DFLAG=1", cwd=awkward).code == 0
    library(2)
    replace(awkward / "b/deep.h", "1", "2")
    result = opvet("diff", "test.cpp", "-DFLAG=1", cwd=awkward)
    assert list(statuses(result).values()) == ["failed", "failed", "passed"]
    assert opvet("diff", "test.cpp", "-DFLAG=2", cwd=awkward).status("Fresh.Flag") == "failed"


@pytest.mark.parametrize(
    ("arguments", "files", "said"),
    [
        ("absent.cpp", {}, "does not exist"),
        ("notes.txt", {"notes.txt": "TEST(A, B) {}"}, "not a C++ file"),
        ("script.cpp", {"script.cpp": "print('TEST')"}, "is not C++ with a GoogleTest case"),
        ("image.cpp", {"image.cpp": "\x89PNG\0"}, "binary"),
        ("small.cpp", {"opvet.toml": "[diff"}, "opvet.toml cannot be used"),
        ("small.cpp", {"opvet.toml": "[diff]\ncompar = []"}, "compar"),
        ("small.cpp", {"opvet.toml": '[diff]\ninclude = ["gone"]'}, "does not exist"),
        ("small.cpp", {"opvet.toml": '[diff.backends.torch]\nroot = "."'}, "lacks include/ATen"),
        ("small.cpp --backends left,centre", {}, "no back end 'centre'"),
        ("small.cpp --backends left", {}, "nothing to compare left with"),
        ("small.cpp -I gone", {}, "not a folder"),
        ("small.cpp --save small.cpp", {}, "not a baseline"),
        ("small.cpp --baseline gone.json", {}, "Cannot read"),
        (
            "small.cpp --baseline new.json",
            {"new.json": '{"format": "opvet-diff-baseline", "version": 2}'},
            "Upgrade opvet",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause(project, monkeypatch, arguments, files, said):
    monkeypatch.chdir(project)
    for name, text in files.items():
        (project / name).write_text(text)
    result = CliRunner().invoke(app, ["diff", *arguments.split()])
    assert result.exit_code == 2
    assert said in result.output


def test_a_missing_wheel_or_compiler_is_named(project, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setattr(backends, "find_spec", lambda name: None)
    result = CliRunner().invoke(app, ["diff", "small.cpp", "--backends", "left,paddle"])
    assert (result.exit_code, "pip install paddlepaddle" in result.output) == (2, True)
    result = CliRunner().invoke(app, ["diff", "small.cpp"], env={"PATH": "", "OPVET_CXX": ""})
    assert (result.exit_code, "No C++ compiler" in result.output) == (2, True)
