"""The cache gives a result again only while nothing that went into it has changed."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet import UsageError
from opvet.cli.doctor import doctor
from opvet.toolchain import build as building
from opvet.toolchain import cache
from opvet.toolchain.build import build, build_one
from opvet.toolchain.compiler import find_compiler
from opvet.toolchain.inputs import words_in
from opvet.toolchain.steps import compile_source, link, precompile

INCLUDING = "#include <sub/v.h>\n"
CALLING = "int g(void);\n#define V g()\n"
ASKING = "#if __has_include({})\n#define V 2\n#else\n#define V 1\n#endif\n"


@pytest.fixture(params=["g++", "clang++"])
def compiler(request, monkeypatch):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    monkeypatch.setenv("OPVET_CXX", request.param)
    return request.param


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder. Its folders `1` and `2` have headers that define V as that number."""
    monkeypatch.setenv("OPVET_CACHE_DIR", str(tmp_path / "the cache"))
    monkeypatch.setenv("OPVET_CXX", os.environ.get("OPVET_CXX", "g++"))
    folder = tmp_path / "算子 $HOME; #1"
    for value in "12":
        write(folder / value / "sub/v.h", f"#define V {value}")
    monkeypatch.chdir(folder)
    return folder


def write(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def source(opening):
    write("main.c", f"{opening}\nint main(void) {{ return V; }}")


def archive(path, value, mode="rcs"):
    write(f"{path}.c", f"int g(void) {{ return {value}; }}")
    subprocess.run(["gcc", "-c", f"{path}.c", "-o", f"{path}.o"], check=True)
    subprocess.run(["ar", mode, path, f"{path}.o"], check=True)


def wrapper(monkeypatch, script):
    write("cxx", f"#!/bin/sh\nhere={shlex.quote(str(Path.cwd()))}\n{script}\n")
    Path("cxx").chmod(0o755)
    monkeypatch.setenv("OPVET_CXX", "./cxx")


def program(*flags, linking=()):
    """A `%` in a flag stands for the working folder."""
    flags, linking = ([x.replace("%", str(Path.cwd())) for x in part] for part in (flags, linking))
    compiler = find_compiler()
    code = compile_source(compiler, Path("main.c").absolute(), flags)
    return link(compiler, "main", [code, *linking])


def answer(*flags, linking=()):
    return subprocess.run([build_one(program(*flags, linking=linking))]).returncode


@pytest.fixture
def executed(monkeypatch):
    """The suffix of each step that ran."""
    suffixes, execute = [], building._Builder.execute

    def spy(self, step, needs):
        suffixes.append(step.suffix)
        return execute(self, step, needs)

    monkeypatch.setattr(building._Builder, "execute", spy)
    return suffixes


def test_what_the_compiler_would_not_see_builds_nothing(compiler, executed, monkeypatch, tmp_path):
    source(INCLUDING)
    assert answer("-I%/1") == 1
    for name in ("main.c", "1/sub/v.h", "1/sub/unrelated.h", "notes.txt"):
        Path(name).touch()
    monkeypatch.setenv("PYTEST_CURRENT_TEST", "another")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert answer("-I%/1") == 1
    assert executed == [".o", ".exe"]


def test_a_changed_hidden_or_relinked_header_is_seen(compiler):
    source('#include "sub/v.h"')
    write("system/sub/other.h")
    (header := Path("system/sub/v.h")).symlink_to("../../1/sub/v.h")
    flags = "-I%/missing", "-isystem", "%/system"
    assert answer(*flags) == 1
    header.unlink()
    header.symlink_to("../../2/sub/v.h")
    assert answer(*flags) == 2
    before = header.stat()
    header.write_text("#define V 3")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert answer(*flags) == 3
    for value, place in ((4, "missing/sub/v.h"), (5, "sub/v.h")):  # Each hides the one before.
        write(place, f"#define V {value}")
        assert answer(*flags) == value


def test_a_header_with_a_name_in_another_encoding_is_cached(executed):
    name = os.fsdecode("算子.h".encode("gbk"))
    write(name, "#define V 1")
    Path("main.c").write_bytes(os.fsencode(f'#include "{name}"\nint main(void) {{ return V; }}'))
    assert answer() == answer() == 1 and len(executed) == 2


def test_an_edit_of_a_precompiled_header_is_seen(compiler, folder):
    write("main.cpp", "int main() { return V; }")
    found = find_compiler()
    header = precompile(found, folder / "1/sub/v.h", [])
    step = link(found, "main", [compile_source(found, folder / "main.cpp", [], header)])
    for value in (1, 2):
        write("1/sub/v.h", f"#define V {value}")
        assert subprocess.run([build_one(step)]).returncode == value


@pytest.mark.parametrize("variable", ["CPATH", "C_INCLUDE_PATH"])
def test_a_header_path_from_a_variable_is_seen(variable, monkeypatch, folder):
    source(INCLUDING)
    for value in (1, 2):
        monkeypatch.setenv(variable, f"{folder}/early:{folder}/{value}")
        assert answer() == value
    write("early/sub/v.h", "#define V 3")
    assert answer() == 3


def test_a_library_that_is_found_elsewhere_is_seen(compiler, monkeypatch, folder):
    source(CALLING)
    for value in (1, 2):
        archive(f"{value}/libmine.a", value)
        monkeypatch.setenv("LIBRARY_PATH", f"{folder}/{value}")
        assert answer(linking=["-L%/early", "-lmine"]) == value
    archive("early/libmine.a", 3)
    assert answer(linking=["-L%/early", "-lmine"]) == 3


def test_a_new_member_of_a_thin_archive_is_seen():
    source(CALLING)
    archive("libmine.a", 1, "rcsT")
    assert answer(linking=["%/libmine.a"]) == 1
    archive("other.a", 2)
    Path("other.a.o").replace("libmine.a.o")
    assert answer(linking=["%/libmine.a"]) == 2


@pytest.mark.parametrize(
    ("opening", "flags"),
    [
        (ASKING.format('"new/tune.h"'), []),
        (
            "#define HAS __has_include\n"
            + ASKING.replace("__has_include({})", "HAS(<new/tune.h>)"),
            ["-I%"],
        ),
        (ASKING.format("NAME"), ['-DNAME="new/tune.h"']),
        ("#define S(x) #x\n#define N(x) S(x/tune.h)\n" + ASKING.format("N(new)"), []),
    ],
    ids=["plainly", "through a macro", "through a flag", "by a computed name"],
)
def test_a_header_that_was_only_asked_for_is_seen_to_come_and_go(opening, flags):
    source(opening)
    assert answer(*flags) == 1
    write("new/tune.h")
    assert answer(*flags) == 2
    Path("new/tune.h").unlink()
    assert answer(*flags) == 1


@pytest.mark.parametrize(
    ("flag", "outer", "inner"),
    [
        ("@%/outer", "'@%/inner'", "-DV={}"),
        ("-specs=%/inner", "", "*cpp:\n+ -DV={}\n"),
        ("-include%/outer", '#include "inner"', "#define V {}"),
        ("-include%/outer", 'extern char V; asm("V: .incbin \\"%/inner\\"");', "{:c}"),
    ],
    ids=["response file", "specs", "forced header", "incbin"],
)
def test_an_edit_of_a_file_behind_a_flag_is_seen(flag, outer, inner, folder):
    source("")
    write("outer", outer.replace("%", str(folder)))
    for value in (1, 2):
        write("inner", inner.format(value))
        assert answer(flag) == value


def test_a_replaced_wrapper_is_seen_and_so_is_what_it_reads(monkeypatch):
    source("")
    wrapper(monkeypatch, 'exec g++ -DV=1 "$@"')
    assert answer() == 1
    wrapper(monkeypatch, 'exec g++ $(cat "$here/flags") "$@"')
    for value in (2, 3):
        write("flags", f"-DV={value}")
        assert answer() == value


def test_a_header_saved_during_the_build_is_not_taken_for_the_one_that_was_read(monkeypatch):
    source(INCLUDING)
    saving = 'cp "$here/2/sub/v.h" "$here/1/sub/v.h"'
    wrapper(monkeypatch, f'g++ "$@" && case "$*" in *-c*main.c*output.o) {saving};; esac')
    assert [answer("-I%/1"), answer("-I%/1")] == [1, 2]


def test_an_error_is_remembered_until_it_is_mended(compiler, executed):
    source(INCLUDING)
    write("1/sub/v.h", "#define V missing_name")
    step = program("-I%/1")
    assert "search starts here" not in build([step])[step].log
    with pytest.raises(UsageError, match="missing_name"):
        build_one(step)
    assert executed == [".o"]
    write("1/sub/v.h", "#define V 3")
    assert answer("-I%/1") == 3


def test_a_failure_of_the_machine_is_not_remembered(monkeypatch):
    source("#define V 1")
    failing = "echo 'Disk quota exceeded'; exit 1"
    wrapper(monkeypatch, f'g++ "$@" && case "$FULL$*" in yes*output.o) {failing};; esac')
    monkeypatch.setenv("FULL", "yes")
    with pytest.raises(UsageError, match="quota"):
        answer()
    monkeypatch.delenv("FULL")
    assert answer() == 1


def test_parallel_builds_succeed_and_never_replace_a_program_with_another(folder):
    source("#define V 1")

    def built(_):
        path = build_one(program())
        return path, path.read_bytes()

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(built, range(4)))
    assert all(path.read_bytes() == content for path, content in results)
    assert answer() == 1


def test_a_run_that_loses_a_race_takes_the_winners_result(monkeypatch):
    source("#define V 1")
    code, run, winners = program().needs[0], building._Builder._run, []

    def overtaken(*arguments):
        monkeypatch.setattr(building._Builder, "_run", run)
        winners.append(build_one(code))
        return run(*arguments)

    monkeypatch.setattr(building._Builder, "_run", overtaken)
    assert [build_one(code)] == winners


def flip_a_bit(path):
    before, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 3), flip_a_bit])
def test_a_damaged_entry_is_rebuilt(damage, executed):
    source("")
    for part in ("outputs", "records"):
        assert answer("-include", str(cache.store("v.h", b"#define V 1"))) == 1
        for path in [*cache.cache_folder(part).iterdir(), cache.store("v.h", b"#define V 1")]:
            damage(path)
    assert answer("-include", str(cache.store("v.h", b"#define V 1"))) == 1
    assert executed == [".o", ".exe"] * 3


def test_a_program_that_may_no_longer_be_run_is_rebuilt():
    source("#define V 1")
    build_one(program()).chmod(0o644)
    assert answer() == 1


def test_old_entries_are_evicted_past_the_limit(monkeypatch):
    monkeypatch.setattr(cache, "_LIMIT_BYTES", 150)
    for age, name in enumerate(("new", "old", "older")):
        path = cache.cache_folder("outputs") / name
        path.write_bytes(bytes(60))
        os.utime(path, (0, time.time() - age * 86400))
    cache.trim()
    assert {each.name for each in cache.cache_folder("outputs").iterdir()} == {"new", "old"}


def test_an_old_output_that_is_used_again_becomes_young(executed):
    source("#define V 1")
    os.utime(path := build_one(program()), (0, 0))
    assert build_one(program()).stat().st_mtime > 0
    assert build_one(program()) == path and len(executed) == 2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_compilers_and_their_folders_end_with_the_command(stop, monkeypatch, ends_with):
    source("")
    hanging = 'sleep 600 & echo $! > "$here/new"; mv "$here/new" "$here/pid"; wait'
    wrapper(monkeypatch, f'case "$*" in *output.o) {hanging};; esac; exec g++ "$@"')
    script = """
from pathlib import Path
from opvet.toolchain import build, compiler, steps
build.build([steps.compile_source(compiler.find_compiler(), Path("main.c").absolute(), [])])
"""
    ends_with([sys.executable, "-c", script], stop, Path("pid"), cache.cache_folder("work"))


@given(st.lists(st.text(" \t'\"$a/算", min_size=1), max_size=4))
def test_quoted_words_are_read_back(words):
    escaped = (word.replace('"', '\\"').replace("$", "\\$") for word in words)
    assert words_in(shlex.join(words)) == words_in(" ".join(f'"{x}"' for x in escaped)) == words


def test_a_missing_compiler_gives_the_command_that_installs_one(monkeypatch, tmp_path):
    monkeypatch.delenv("OPVET_CXX")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match=r"install -y g\+\+ clang lld libgmock-dev"):
        find_compiler()


def test_doctor_says_in_one_line_that_the_cache_cannot_be_made(monkeypatch, capsys):
    write("file")
    monkeypatch.setenv("OPVET_CACHE_DIR", "file")
    doctor()
    lines = capsys.readouterr().out.splitlines()
    assert any(line.startswith("build cache  Cannot use file as the build cache") for line in lines)
