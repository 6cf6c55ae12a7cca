"""What does not build on a library costs only the cases that need it."""

import shutil

import pytest


@pytest.fixture(scope="module", params=["clang++", "g++"])
def built(request, opvet):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    return opvet("diff", "test/building.cpp", OPVET_CXX=request.param)


ALL = "at::Tensor::all"
UNSUPPORTED = {
    "Build.Member": (ALL, "Build, Member"),
    "Build.Helper": (ALL, "// helper"),
    "Build.Signature": ("at::Storage", "// signature"),
    "Build.DeducedType": (ALL, "auto Deduced"),
    "Build.Template": (ALL, "// template"),
    "Build.TemplateAgain": (ALL, "// template"),
    "Build.Global": (ALL, "// helper"),
    "Build.MissingHeader": ("at::extra", "Build, MissingHeader"),
    "Build.BrokenHeader": ("at::baked", "Build, BrokenHeader"),
    "Build.Link": ("at::declared_only", "Build, Link)"),
    "Build.LinkThroughInline": ("at::declared_only", "Build, LinkThroughInline"),
    "Build.LinkData": ("at::declared_count", "Build, LinkData"),
    "Build.Nowhere": ("at::nowhere", "Build, Nowhere"),
    "Fixture.UsesTheBrokenMethod": (ALL, "// method"),
    "BrokenSetUp.Any": (ALL, "// set-up"),
    "BrokenConstructor.Any": (ALL, "// constructor"),
    "Few/Sized.DoesNot/0": (ALL, "Sized, DoesNot"),
    "Few/Sized.DoesNot/1": (ALL, "Sized, DoesNot"),
    "Macro.DoesNot": (ALL, "CASE(DoesNot"),
    "CASE(Nowhere,at:nowhere())": ("at::nowhere", "CASE(Nowhere"),
}


def test_a_case_that_does_not_build_has_the_missing_name_and_its_line(built, line_of):
    for case, (name, line) in UNSUPPORTED.items():
        assert built.status(case) == "unsupported", case
        assert f"on right, for want of {name}" in built.said(case), case
        assert f"{line_of('building.cpp', line)}:" in built.said(case), case


def test_an_error_in_a_header_of_the_project_is_placed_there(built, line_of):
    assert line_of("writers.h", "// header helper") in built.said("Build.HeaderHelper")


def test_the_rest_of_the_file_runs(built):
    assert {name for name in built.cases if built.status(name) == "passed"} == {
        "Build.Plain",
        "Build.OtherOverload",
        "Build.TemplateOfAnotherType",
        "Fixture.UsesTheOther",
        "Few/Sized.Builds/0",
        "Few/Sized.Builds/1",
        "Macro.Builds",
        "Macro.AlsoBuilds",
    }
    assert built.code == 1


def test_a_case_that_the_preprocessor_leaves_out_still_has_a_verdict(built):
    assert built.status("Build.LeftOut") == "unsupported"
    assert built.status("Build.LeftOutEverywhere") == "skipped"


def test_cases_that_ran_without_an_include_say_so(built):
    (note,) = built.cases["Build.Plain"]["findings"]
    assert "<extras.h>" in note["message"]
    assert "<half_baked.h>" in note["message"]


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
def test_code_that_only_gcc_accepts_is_built_with_it(opvet, project):
    # clang refuses an initialiser for an array of variable length.
    code = "int count = 2; int values[count] = {3, 4}; EXPECT_EQ(values[1], 4);"
    (project / "own.cpp").write_text(f"#include <ATen/ATen.h>\nTEST(Gnu, Own) {{ {code} }}\n")
    assert opvet("diff", "own.cpp", cwd=project).status("Gnu.Own") == "passed"


@pytest.mark.skipif(not shutil.which("clang++"), reason="clang++ is not installed")
def test_a_variable_that_clang_takes_for_a_function_is_a_variable(opvet, project):
    (project / "vexing.cpp").write_text(
        '#include <ATen/ATen.h>\nnamespace my { const char* kText = "x"; }\n'
        'TEST(Vexing, Parse) { std::string s(std::string(my::kText)); EXPECT_EQ(s, "x"); }\n'
        "TEST(Vexing, Wrong) { std::string s(int my::kText); OPVET_RECORD(s); }\n"
    )
    result = opvet("diff", "vexing.cpp", cwd=project, OPVET_CXX="clang++")
    assert [case["status"] for case in result.cases.values()] == ["passed", "unsupported"]


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
def test_a_library_header_that_clang_rejects_costs_no_case(opvet, project):
    (project / "library").mkdir()
    (project / "library/early.h").write_text(
        "#include <vector>\nstruct Item;\n"
        "using Items = std::vector<Item>;\n"
        "struct List { Items all; List(Items items) : all(std::move(items)) {} };\n"
        "struct Item {};\n"
    )
    with (project / "opvet.toml").open("a") as file:
        file.write('[diff.backends.early]\ninclude = ["library"]\n')
    for name, kind in ("Plain", "auto"), ("Constant", "constexpr auto"):
        body = f"{kind} n = std::vector<int>(2).size(); EXPECT_EQ(List(Items(2)).all.size(), n);"
        source = f"#include <early.h>\nTEST(A, {name}) {{ {body} }}\n"
        (project / f"{name}.cpp").write_text(source)
    options = ("--backends", "early", "--save", "early.json")
    result = opvet("diff", "Plain.cpp", "Constant.cpp", *options, cwd=project)
    assert [case["status"] for case in result.cases.values()] == ["passed"] * 2


def test_no_case_passes_without_the_environment_that_would_check_it(opvet, project):
    with (project / "small.cpp").open("a") as file:
        file.write("auto* leaks = testing::AddGlobalTestEnvironment(new at::LeakChecker);\n")
    assert (
        opvet("diff", "small.cpp", "-k", "Same", cwd=project).status("Small.Same") == "unsupported"
    )


def test_a_file_whose_braces_do_not_pair_up_loses_no_case(opvet, project):
    with (project / "small.cpp").open("a") as file:
        file.write("TEST(Small, Open) {\n")
    result = opvet("diff", "small.cpp", cwd=project)
    assert [case["status"] for case in result.cases.values()] == ["unsupported"] * 5
    assert "small.cpp:" in result.said("Small.Same")
