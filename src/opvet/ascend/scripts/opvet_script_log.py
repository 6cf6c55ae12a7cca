"""Log the files that a test's script reads and writes, and how it ends, for `ascend/trace.py`.

Each line of the log is a JSON list: the command's number, a word, and that word's fields.
"""

import atexit
import dis
import hashlib
import json
import os
import sys
from pathlib import Path
from types import TracebackType
from typing import Any

_ROOT, _FOLDER = os.environ["OPVET_ROOT"], Path(os.environ["OPVET_TRACE"])
_SCRIPT = Path(sys.argv[0]).absolute()
_written: dict[Path, int] = {}
_busy = False


def start() -> None:
    if _SCRIPT.is_file():
        _log("script", *_described(_SCRIPT), 0)
    sys.addaudithook(_on_event)
    sys.excepthook = _on_exception
    atexit.register(_on_exit)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    global _busy
    if _busy or event not in ("open", "glob.glob", "pathlib.Path.glob"):
        return
    _busy = True
    try:
        if event != "open":
            _log("lists")
        elif not isinstance(arguments[0], int):
            _on_open(Path(os.fsdecode(arguments[0])).absolute(), arguments[2])
    finally:
        _busy = False


def _on_open(path: Path, flags: int) -> None:
    if not path.is_relative_to(_ROOT) or path.suffix == ".py" or "__pycache__" in path.parts:
        return
    if flags & (os.O_WRONLY | os.O_RDWR):
        _written[path] = _line()
    else:
        _log("reads", *_described(path), _line())


def _on_exception(
    kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    sys.__excepthook__(kind, error, traceback)
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    is_meant = isinstance(error, AssertionError)
    if traceback and Path((code := traceback.tb_frame.f_code).co_filename).absolute() == _SCRIPT:
        is_meant |= dis.opname[code.co_code[traceback.tb_lasti]] == "RAISE_VARARGS"
    _log("raised", kind.__name__, str(error).strip().partition("\n")[0][:200], is_meant)


def _on_exit() -> None:
    global _busy
    _busy = True
    for path, line in _written.items():
        _log("writes", *_described(path), line)


def _line() -> int:
    """Return the innermost line of the script itself that is being executed."""
    frame: Any = sys._getframe()
    while frame and Path(frame.f_code.co_filename).name != _SCRIPT.name:
        frame = frame.f_back
    return int(frame.f_lineno) if frame else 0


def _described(path: Path) -> tuple[str, str]:
    """Return a file's path from the test's working folder, and its hash if it exists."""
    name = os.path.relpath(path, os.environ["OPVET_TEST_FOLDER"])
    if not path.is_file():
        return name, ""
    content = path.read_bytes()
    digest = hashlib.sha1(content).hexdigest()
    if os.environ.get("OPVET_KEEP"):
        (_FOLDER / digest).write_bytes(content)
    return name, digest


def _log(word: str, *fields: object) -> None:
    with (_FOLDER / "scripts.log").open("a") as log:
        print(json.dumps([int(os.environ["OPVET_COMMAND"]), word, *fields]), file=log)
