"""Notice which operators run while a test file is imported, where no mutant can reach them.

A stored result of such a call would share a real fault, so it must not kill a mutant.
"""

import builtins
import inspect
import sys
from importlib.machinery import PathFinder
from types import FrameType
from typing import Any

from opvet.audit.python.frames import is_users, is_users_file
from opvet.audit.python.identity import operator_behind


class ImportWatch:
    """This profiles the top-level code of the user's modules, and all that this code calls."""

    def __init__(self) -> None:
        self.kernels: set[str] = set()
        """These are the names of the native and Ascend kernels that were launched."""
        self._called: set[object] = set()
        """This has the code of each Python function that ran, and the name of each built-in one."""
        self._module_is_users = [False]
        """This stack has one entry for each module that is being imported."""
        self._plain_import = builtins.__import__

    def start(self) -> None:
        self._plain_import = builtins.__import__
        vars(builtins)["__import__"] = self._import
        sys.setprofile(self._profile)

    def stop(self) -> None:
        if sys.getprofile() == self._profile:
            sys.setprofile(None)
        if builtins.__import__ == self._import:  # A library may have installed its own since.
            builtins.__import__ = self._plain_import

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

    def _import(self, name: str, *args: Any, **keywords: Any) -> Any:
        """Import a library without the profiler, which would double the time that this takes."""
        __tracebackhide__ = True
        profile = sys.getprofile()
        is_relative = any(args[3:]) or keywords.get("level")
        if not profile or is_relative or not _is_library(name.partition(".")[0]):
            return self._plain_import(name, *args, **keywords)
        sys.setprofile(None)
        try:
            return self._plain_import(name, *args, **keywords)
        finally:
            sys.setprofile(profile)

    def _profile(self, frame: FrameType, event: str, builtin: Any) -> None:
        if event == "call" and frame.f_code.co_name == "<module>":
            self._module_is_users.append(is_users(frame))
        elif event == "return" and frame.f_code.co_name == "<module>":
            self._module_is_users.pop()
        elif self._module_is_users[-1]:
            self._called.add(builtin.__qualname__ if event == "c_call" else frame.f_code)


def _is_library(package: str) -> bool:
    spec = getattr(sys.modules.get(package), "__spec__", None) or PathFinder.find_spec(package)
    return bool(spec and spec.origin and not is_users_file(spec.origin))


IMPORT = ImportWatch()
