"""Mirror the user's tree in a temporary folder, where patched files are built and run."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from opvet.files import SOURCES, files_under
from opvet.findings import Finding


class Mirror:
    """Every path has an image under `top`, which is a link unless it must be a copy.

    The sources beside a test are copies, since a linked source would include its real neighbours.
    """

    def __init__(self, top: Path, home: Path) -> None:
        self._top, self._changed = top.resolve() / "tree", set[Path]()
        self._top.symlink_to("/")
        for path in files_under(home, SOURCES):
            if path.is_file():
                self._write(path, path.read_bytes())

    def image(self, path: str | Path) -> Path:
        return self._top / Path(path).resolve().relative_to("/")

    def as_the_users(self, finding: Finding) -> Finding:
        """Return the finding with the user's own paths in place of their images."""
        top = str(self._top)
        message = finding.message.replace(f"{top}{Path.cwd()}/", "").replace(top, "")
        places = (replace(each, file=each.file.removeprefix(top)) for each in finding.places)
        return replace(finding, message=message, places=tuple(places))

    def hold(self, contents: Mapping[Path, bytes]) -> None:
        """Give these files these contents, and restore every other file to the user's version."""
        for path in self._changed - set(contents):
            if path.exists():
                self._write(path, path.read_bytes())
            else:
                self.image(path).unlink()
        for path, content in contents.items():
            self._write(path, content)
        self._changed = set(contents)

    def _write(self, path: Path, content: bytes) -> None:
        """Write a file's image, after replacing any link on its path to the user's tree."""
        for folder in reversed(path.parents):
            image = self._top / folder.relative_to("/")
            if image.is_symlink():
                image.unlink()
            if not image.exists():
                image.mkdir()
                with suppress(PermissionError):
                    for entry in folder.iterdir():
                        (image / entry.name).symlink_to(entry)
        image = self._top / path.relative_to("/")
        if image.is_symlink() or not image.exists() or image.read_bytes() != content:
            image.unlink(missing_ok=True)
            image.write_bytes(content)
            if path.exists():
                image.chmod(path.stat().st_mode)
