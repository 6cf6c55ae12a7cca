"""Print each of opvet's dependencies as a requirement for exactly its declared lower bound."""

import re
import sys
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"

for requirement in tomllib.loads(PYPROJECT.read_text())["project"]["dependencies"]:
    bounded = re.fullmatch(r"([\w.-]+)>=([\d.]+)(,(<|!=)[\d.]+)*", requirement)
    if not bounded:
        sys.exit(f"Write {requirement!r} as NAME>=LOWEST or NAME>=LOWEST,<LIMIT in {PYPROJECT}.")
    print(f"{bounded[1]}=={bounded[2]}")
