"""Follow a guide as its reader would. `python tests/docs/walk.py PAGE` shows the real output.

A guide's fenced blocks are its steps:

- A block whose first line is a comment that holds only a path is that file.
- A `diff` block that begins with `# PATH` is an edit of that file.
- A `console` block holds commands, each after `$ `, and their output. A command must exit with 0,
  unless it ends in a comment that ends with another status.

Each line of output that is shown must be a line of the real output, in the same order. `...`
matches any text, and a number with a point or an exponent matches any other such number.
Other blocks, such as the `sh` block that installs opvet, are not run.
"""

import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)
PATH_COMMENT = re.compile(r"(?:#|//) ([\w./-]+\.\w+)\n")
FRACTION = re.compile(r"-?\d+(?:\.\d+(?:e[-+]?\d+)?|e[-+]\d+)")
NOT_FILES = ("console", "diff", "sh", "text")


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def path(self):
        named = PATH_COMMENT.match(self.text)
        return named and named[1]

    @property
    def is_file(self):
        return bool(self.path) and self.language not in NOT_FILES


def blocks(page):
    return [Block(*found) for found in FENCE.findall(Path(page).read_text())]


def write(block, folder):
    file = folder / block.path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(block.text)


def edit(block, folder):
    lines = block.text.splitlines()[1:]
    old = "".join(f"{line[1:]}\n" for line in lines if not line.startswith("+"))
    new = "".join(f"{line[1:]}\n" for line in lines if not line.startswith("-"))
    file = folder / block.path
    assert file.read_text().count(old) == 1, f"{block.path} must hold this once:\n{old}"
    file.write_text(file.read_text().replace(old, new))
    # Some versions of setuptools miss an edit that comes in the same second as the last build.
    later = file.stat().st_mtime + 1
    os.utime(file, (later, later))


def shell(command, folder, **variables):
    """Run a command in bash, as if the environment of this Python were activated."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "COLUMNS": "200", "NO_COLOR": "1"} | variables
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(
        ["bash", "-ec", command], cwd=folder, env=environment, timeout=600, **output
    )


def first_missing(shown, printed):
    """Return the first line of `shown` that `printed` lacks at its place, or None."""

    def plain(line):
        return FRACTION.sub("NUMBER", " ".join(line.split()))

    remaining = map(plain, printed.splitlines())
    for line in shown.splitlines():
        if line.strip() not in ("", "..."):
            pattern = ".*".join(map(re.escape, plain(line).split("...")))
            if not any(re.fullmatch(pattern, real) for real in remaining):
                return line
    return None


def run(command, shown, folder):
    done = shell(command, folder)
    print(f"$ {command}\n{done.stdout}")
    stated = re.search(r" # .*?(\d+)$", command)
    status = int(stated[1]) if stated else 0
    assert done.returncode == status, f"{command}\nexited with {done.returncode}"
    missing = first_missing(shown, done.stdout)
    assert missing is None, f"{command}\ndid not print: {missing}"


def follow(page, parent):
    """Take each step of a page in an empty folder under `parent`, beside a link to this clone."""
    (parent / "opvet").symlink_to(ROOT)
    (parent / "project").mkdir()
    take_steps(page, parent / "project")


def take_steps(page, folder):
    for block in blocks(page):
        if block.is_file:
            write(block, folder)
        elif block.language == "diff":
            edit(block, folder)
        elif block.language == "console":
            for step in re.split(r"^\$ ", block.text, flags=re.M)[1:]:
                command, _, shown = step.partition("\n")
                if moved := re.fullmatch(r"cd (\S+)", command):
                    folder /= moved[1]
                else:
                    run(command, shown, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        follow(sys.argv[1], Path(temporary))
