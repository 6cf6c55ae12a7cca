"""The wheel holds everything that the commands read."""

import sys
from pathlib import Path
from zipfile import ZipFile

from commands import call

ROOT = Path(__file__).parents[1]


def test_the_wheel_has_every_header_and_template_and_the_licence(tmp_path):
    call(
        sys.executable, "-m", "hatchling", "build", "-twheel", "-d", tmp_path, cwd=ROOT, check=True
    )
    packed = set(ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    files = [path for path in (ROOT / "src").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert {path.relative_to(ROOT / "src").as_posix() for path in files} <= packed
    assert "opvet/py.typed" in packed
    assert any(name.endswith("licenses/LICENSE") for name in packed)
