"""Notice which operators run while a test file is imported, where no mutant can reach them.

A stored result of such a call would share a real fault, so it must not kill a mutant.
"""

import inspect
import sys
from types import FrameType
from typing import Any

from opvet.audit.python.frames import is_users
from opvet.audit.python.identity import operator_behind


class ImportWatch:
    """Profiles the top-level code of the user's modules, and all that this code calls."""

    def __init__(self) -> None:
        self.kernels: set[str] = set()
        """The names of the native and Ascend kernels that were launched."""
        self._called: set[object] = set()
        """The code of each Python function that was called, and the name of each built-in one."""
        self._module_is_users = [False]
        """A stack with one entry for each module that is being imported."""

    def start(self) -> None:
        sys.setprofile(self._profile)

    def stop(self) -> None:
        sys.setprofile(None)

    def has_called(self, function: Any) -> bool:
        function = inspect.unwrap(operator_behind(function))
        owner = getattr(function, "__self__", None)
        # Modules and autograd functions are entered through code that all of their kind share.
        forward = getattr(owner if isinstance(owner, type) else function, "forward", None)
        function = inspect.unwrap(forward or function)
        if inspect.isbuiltin(function):
            return function.__qualname__ in self._called
        if not inspect.isroutine(function):
            function = type(function).__call__
        return getattr(function, "__code__", None) in self._called

    def _profile(self, frame: FrameType, event: str, builtin: Any) -> None:
        if event == "call" and frame.f_code.co_name == "<module>":
            self._module_is_users.append(is_users(frame))
        elif event == "return" and frame.f_code.co_name == "<module>":
            self._module_is_users.pop()
        elif self._module_is_users[-1]:
            self._called.add(builtin.__qualname__ if event == "c_call" else frame.f_code)


IMPORT = ImportWatch()
