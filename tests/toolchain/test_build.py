"""The cache gives a result again only while nothing that went into it has changed."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from opvet import UsageError
from opvet.toolchain import build as building
from opvet.toolchain import cache
from opvet.toolchain.build import build, build_one
from opvet.toolchain.compiler import find_compiler
from opvet.toolchain.steps import compile_source, link, precompile


@pytest.fixture(params=["g++", "clang++"])
def compiler(request, monkeypatch):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    monkeypatch.setenv("OPVET_CXX", request.param)
    return find_compiler()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPVET_CACHE_DIR", str(tmp_path / "the cache"))
    folder = tmp_path / "算子 $HOME; #1"
    for part in ("first", "second/sub"):
        (folder / part).mkdir(parents=True)
    (folder / "main.cpp").write_text('#include "sub/value.h"\nint main() { return VALUE + EXTRA; }')
    (folder / "second/sub/value.h").write_text("#define VALUE 1")
    (folder / "early.h").write_text("#define EARLY 0")
    time.sleep(0.02)  # Files saved within a clock tick of a build are not trusted.
    return folder


def program(compiler, folder, extra="EARLY"):
    flags = [f"-I{folder}/first", f"-I{folder}/second", f"-DEXTRA={extra}"]
    header = precompile(compiler, folder / "early.h", [])
    return link(compiler, "main", [compile_source(compiler, folder / "main.cpp", flags, header)])


def answer(*arguments):
    return subprocess.run([build_one(program(*arguments))]).returncode


def forbid_building(monkeypatch):
    monkeypatch.setattr(building._Run, "execute", lambda *_: pytest.fail("It was built again."))


def test_an_unchanged_or_merely_touched_source_is_not_built_again(compiler, folder, monkeypatch):
    assert answer(compiler, folder) == 1
    forbid_building(monkeypatch)
    for name in ("main.cpp", "early.h", "second/sub/value.h"):
        (folder / name).touch()
    assert answer(compiler, folder) == 1


def test_no_change_gives_a_stale_result(compiler, folder):
    assert answer(compiler, folder) == 1
    assert answer(compiler, folder, 5) == 6
    header = folder / "second/sub/value.h"
    before = header.stat()
    header.write_text("#define VALUE 2")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert answer(compiler, folder) == 2
    (folder / "early.h").write_text("#define EARLY 10")
    assert answer(compiler, folder) == 12
    for value, place in ((3, "first/sub"), (4, "sub")):  # Each hides the one before.
        (folder / place).mkdir()
        (folder / place / "value.h").write_text(f"#define VALUE {value}")
        time.sleep(0.02)
        assert answer(compiler, folder) == 10 + value


def test_an_error_is_remembered_until_it_is_mended(compiler, folder, monkeypatch):
    step = program(compiler, folder, "missing_name")
    assert "missing_name" in build([step])[step].log
    with monkeypatch.context() as patch:
        forbid_building(patch)
        with pytest.raises(UsageError, match="missing_name"):
            build_one(step)
    (folder / "second/sub/value.h").write_text("#define VALUE 1\nint missing_name = 2;")
    assert answer(compiler, folder, "missing_name") == 3


def test_parallel_builds_of_one_program_all_succeed(folder):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: answer(find_compiler(), folder), range(4))) == [1] * 4


def test_a_damaged_cache_is_rebuilt(folder):
    assert answer(find_compiler(), folder) == 1
    next(cache.cache_folder("outputs").glob("*.exe")).unlink()
    for record in list(cache.cache_folder("records").iterdir())[:2]:
        record.write_bytes(b"half a rec")
    assert answer(find_compiler(), folder) == 1


def test_old_entries_are_evicted_past_the_limit(folder, monkeypatch):
    monkeypatch.setattr(cache, "_LIMIT_BYTES", 150)
    for age, name in enumerate(("new", "old", "older")):
        path = cache.cache_folder("outputs") / name
        path.write_bytes(bytes(60))
        os.utime(path, (0, time.time() - age * 86400))
    cache.trim()
    assert {each.name for each in cache.cache_folder("outputs").iterdir()} == {"new", "old"}


def test_a_missing_compiler_gives_the_command_that_installs_one(monkeypatch, tmp_path):
    monkeypatch.delenv("OPVET_CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match=r"install -y g\+\+ clang lld libgmock-dev"):
        find_compiler()
