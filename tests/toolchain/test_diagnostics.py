"""The errors of the real compilers and linkers are read, wherever their files lie."""

import os
import shutil
import subprocess

import pytest

from opvet.toolchain.diagnostics import first_errors, read_errors

HEADER = """namespace lib { template <class T> struct Box { void put(int); }; }
template <class T> void use(T box) { box.take(); }
void f() {
  lib::Box<int> box;
  lib::gone();
  unheard(1);
  use(box);
}
"""


@pytest.fixture(params=["clang++", "g++"])
def log_of(request, tmp_path, monkeypatch):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / 'an error: "undefined" $#'
    folder.mkdir()
    (folder / "lib.h").write_text(HEADER)

    def run(code, *flags):
        (folder / "a.cpp").write_text(code)
        command = [request.param, "-fno-spell-checking"] if "clang" in request.param else ["g++"]
        command += [*flags, folder / "a.cpp"]
        environment = {**os.environ, "LC_ALL": "C"}
        return subprocess.run(command, env=environment, capture_output=True, text=True).stderr

    return run


def test_an_error_has_its_line_its_cause_and_what_asked_for_it(log_of):
    log = log_of('#include "lib.h"\n', "-fsyntax-only")
    errors = read_errors(log)
    assert [(x.position.line, x.lacks, x.name) for x in errors] == [
        (5, "name", "lib::gone"),
        (6, "name", "unheard"),
        (2, "name", "lib::Box::take"),
    ]
    assert [each.line for each in errors[-1].requesters] == [7]
    assert first_errors(log).startswith('an error: "undefined" $#/lib.h:5:')


def test_a_missing_header_is_named(log_of):
    (error,) = read_errors(log_of("#include <sub/gone.h>\n", "-fsyntax-only"))
    assert (error.lacks, error.name) == ("header", "sub/gone.h")


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_a_linkers_undefined_symbol_is_named(log_of, linker):
    if not shutil.which(f"ld.{linker}"):
        pytest.skip(f"ld.{linker} is not installed")
    log = log_of("namespace a { int b(int); }\nint main() { a::b(1); }", f"-fuse-ld={linker}")
    assert (read_errors(log)[0].lacks, read_errors(log)[0].name) == ("symbol", "a::b")
    assert "a::b(int)" in first_errors(log, 1)
