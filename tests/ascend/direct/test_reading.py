"""What is read from a sample's sources, CMakeLists.txt and README, with nothing built."""

import random
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.ascend.cmake import statements
from opvet.ascend.direct.commands import Commands, commands_of
from opvet.ascend.direct.layout import find_samples
from opvet.ascend.direct.project import Project
from opvet.ascend.launch_syntax import modelled_launches
from opvet.ascend.running import KernelOptions
from opvet.findings import Inconclusive
from opvet.toolchain.sources import SourceFile

PROGRAM = "int main() { add<<<1>>>(); }"
DEMO = "add_executable(demo add.asc)\n"
SETTING = 'set(SCENARIO_NUM "1" CACHE STRING "{}")\nadd_definitions(-DS=${{SCENARIO_NUM}})\n' + DEMO


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def scenarios(listing, *defines, soc=""):
    write({"CMakeLists.txt": listing, "add.asc": PROGRAM})
    request = KernelOptions(["."], defines=list(defines), soc=soc)
    return find_samples(request)[0][0].scenarios(request)


def rewritten(code):
    for start, end, text in sorted(modelled_launches(SourceFile(Path(), code.encode())))[::-1]:
        code = code[:start] + text + code[end:]
    return code


@given(
    before=st.sampled_from(["", "if (a > b)", "else", "return", "x = a < b;", "case 1:", "{"]),
    kernel=st.sampled_from(["k", "::a::k", "k<T>", "k<A<B<1>>, (2 > 1)>", "k<1,\n2>", "(*k)"]),
    settings=st.sampled_from(["8", "n >> 1, 0, s", "Count<T>(),\n0, c->Get()"]),
    space=st.sampled_from([" ", "\n", " \\\n"]),
)
def test_a_launch_is_rewritten_in_place_and_keeps_its_lines(before, kernel, settings, space):
    code = f"{before}{space}{kernel}{space}<<<{settings}>>>{space}(x); a << b >> c;"
    new = rewritten(code)
    assert new.startswith(
        f"{before}{space}opvet::direct::Launch([&](auto&... opvet_given) {{ {kernel}"
    )
    assert new.endswith(f'"kernel, x", {settings}){space}(x); a << b >> c;')
    assert new.count("\n") == code.count("\n")


def test_arguments_are_named_without_their_casts_and_offsets():
    code = "k<<<1>>>((T*)x + 4 * n, y[i], reinterpret_cast<A<B, C>*>(z), f(a, b), 3);"
    assert '"kernel, x, y, z, b, memory"' in rewritten(code)


@pytest.mark.parametrize("code", ['puts("k<<<1>>>(x)");', "o& operator<<<T>(A<B<C<T>>>(x));"])
def test_what_is_no_launch_is_left_alone(code):
    assert rewritten(code) == code


@pytest.mark.parametrize(
    ("listing", "numbers"),
    [
        (SETTING.format("Scenario (1-3, or 5 on Ascend950)"), "1235"),
        (SETTING.format("The scenario"), "1"),
        (
            SETTING.format("1-9") + 'if(NOT SCENARIO_NUM MATCHES "^[1-4]$" OR\n'
            '  (SCENARIO_NUM EQUAL 3 AND NOT CMAKE_ASC_ARCHITECTURES STREQUAL "dav-3510"))\n'
            "  message(FATAL_ERROR no)\nendif()",
            "124",
        ),
        (
            "set(VALID 0 2)\nif(NOT SCENARIO IN_LIST VALID)\nmessage(FATAL_ERROR no)\nendif()\n"
            "add_definitions(-DS=${SCENARIO})\n" + DEMO,
            "02",
        ),
    ],
)
def test_the_scenarios_are_those_that_the_project_takes(listing, numbers):
    found = scenarios(listing)
    assert [each.target.flags for each in found] == [[f"-DS={each}"] for each in numbers]
    assert bool(found[0].notes) == (len(numbers) == 1)


def test_a_define_sets_a_variable_of_the_project_or_else_a_macro():
    (one,) = scenarios(SETTING.format("1-3"), "SCENARIO_NUM=7", "OTHER=2")
    assert (one.case, one.target.flags) == ("SCENARIO_NUM-7", ["-DS=7", "-DOTHER=2"])


def test_a_sample_runs_on_the_chip_that_it_declares_unless_one_is_named():
    listing = 'set(CMAKE_ASC_ARCHITECTURES "dav-3510" CACHE STRING "")\n' + DEMO
    assert scenarios(listing)[0].chip.is_newest
    assert not scenarios(listing, soc="910B")[0].chip.is_newest
    listing += 'if(NOT CMAKE_ASC_ARCHITECTURES MATCHES 3510)\nmessage(FATAL_ERROR "950")\nendif()'
    assert scenarios(listing, soc="910B")[0].is_for_another_chip


def test_a_program_has_the_sources_and_flags_of_its_libraries():
    write({"main.cpp": "int main() {}", "inc/a.h": ""})
    (one,) = scenarios(
        "add_library(k STATIC ${CMAKE_CURRENT_SOURCE_DIR}/add.asc)  # add_executable(no x.asc)\n"
        "target_compile_options(k PRIVATE $<$<COMPILE_LANGUAGE:ASC>:-DA=1 -DB>)\n"
        "add_executable(demo main.cpp)\ntarget_link_libraries(demo PRIVATE k m)\n"
        "target_include_directories(demo PRIVATE inc $ENV{ASCEND_HOME_PATH}/include)"
    )
    assert [each.name for each in one.target.sources] == ["main.cpp", "add.asc"]
    assert (one.target.flags, one.target.folders) == (["-DA=1", "-DB"], [Path("inc").resolve()])


def test_what_a_project_does_unseen_is_said():
    (one,) = scenarios(DEMO + "include(more.cmake)\nif(EXISTS x)\nendif()")
    assert "does not follow include(), if(EXISTS x)" in one.notes[0]
    (one,) = scenarios("function(make)\nadd_executable(demo add.asc)\nendfunction()\nmake()")
    assert "builds no program" in one.refusal
    assert "function()" in one.refusal


@pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is the reference")
def test_conditions_hold_where_cmake_says_that_they_do():
    pick = random.Random(0).choice
    values = ["A", "B", "L", "NONE", '"A"', '"1"', "0", "2", "ON", "off", '"${B}"', '""']

    def condition(depth):
        if depth:
            form = pick(["{} AND {}", "{} OR {}", "NOT ({})", "({}) AND NOT ({})"])
            return form.format(condition(depth - 1), condition(depth - 1))
        tests = ["STREQUAL {}", "EQUAL {}", "LESS {}", "IN_LIST L", 'MATCHES "^[12]$"', ""]
        return pick([f"{pick(values)} {pick(tests).format(pick(values))}"] * 5 + ["DEFINED B"])

    lines = ["cmake_minimum_required(VERSION 3.16)", "set(A 1)", "set(B NO)", "set(L 1 2)"]
    for number in range(400):
        lines += [f"if({condition(number % 3)})", f"list(APPEND TRUE_ONES {number})", "endif()"]
    write({"CMakeLists.txt": "\n".join([*lines, 'message("${TRUE_ONES}")'])})
    said = subprocess.run(["cmake", "-P", "CMakeLists.txt"], capture_output=True, text=True).stderr
    project = Project(Path(), statements(Path("CMakeLists.txt")), {})
    assert (project.variables["TRUE_ONES"], project.unfollowed) == (said.strip(), [])


def test_paths_are_shared_out_between_samples_and_gtest_files():
    gtest = '#include "tikicpulib.h"\nTEST(A, B) {}'
    write(
        {
            "a/add.asc": PROGRAM,
            "b/test.cpp": gtest,
            "b/kernel.asc": "",
            "c/main.cpp": "int main() {}",
        }
    )

    def shared(*paths):
        samples, left = find_samples(KernelOptions(list(paths)))
        return [[file.name for file in each.files] for each in samples], left

    assert shared("a") == ([["add.asc"]], [])
    assert shared(".") == ([["add.asc"]], ["."])
    assert shared("b/test.cpp", "b/kernel.asc") == ([], ["b/test.cpp", "b/kernel.asc"])
    assert shared("c/main.cpp", "b/kernel.asc") == ([["main.cpp", "kernel.asc"]], [])
    assert shared("c/main.cpp") == ([], ["c/main.cpp"])


def test_only_the_samples_own_scripts_are_taken_from_its_readme():
    write({"scripts/a.py": 'add_argument("--scenario")', "scripts/b.py": ""})
    readme = (
        "```\npython3 ../scripts/b.py unrelated\n```\n  ```bash\n  N=4; rm -rf x && cd build;\n"
        "  python3 -m pip install x\n  python3 ../scripts/a.py --scenario=1;  # it's data\n"
        '  ./demo ${N} $M\n  prof ./demo\n  python3 ../scripts/b.py "a b" \\\n  c\n  ```\n'
    )
    write({"README.md": readme})
    assert commands_of(Path(), "demo", {"M": "5"}, "2") == Commands(
        [["../scripts/a.py", "--scenario=1", "--scenario=2"]],
        ["4", "5"],
        [["../scripts/b.py", "a b", "c"]],
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("./demo | tee log", "needs a shell"),
        ("./demo $UNSET", "needs a shell"),
        ("./demo; python3 ../gone.py", "is not there"),
        ("./demo; python3 ../../other/a.py", "outside the sample's folder"),
    ],
)
def test_a_command_that_cannot_be_run_as_written_is_refused(line, words):
    write({"README.md": f"```\n{line}\n```"})
    with pytest.raises(Inconclusive, match=words):
        commands_of(Path(), "demo", {}, "")
