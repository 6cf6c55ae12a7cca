"""Load the reference of a test's operator, and call it as the patched test will."""

import os
import re
import resource
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from opvet.ascend.host import Definition
from opvet.ascend.layout import repository_of
from opvet.ascend.running import KernelOptions
from opvet.ascend.runtime import Runtime
from opvet.ascend.sweep.forms import Form, stated_forms
from opvet.ascend.sweep.reference import Rejected, golden_of, named_reference, users_code
from opvet.ascend.sweep.suite import settings_of
from opvet.compare.precision import Array
from opvet.findings import UsageError, Verdict
from opvet.repair.evidence import Unrepairable, new_file, operator_folder
from opvet.repair.patch import Edit
from opvet.repair.readings import Reading
from opvet.repair.shipped import expected_output

# A reference may load a framework, widen its inputs fourfold, and keep a dozen temporaries.
_ROOM_BYTES, _ROOM_FACTOR = 1 << 30, 64


@dataclass(frozen=True)
class Reference:
    function: Callable[..., Any]
    is_golden: bool
    place: Path | str
    """The file that defines the function, or the name of its module."""
    name: str

    @property
    def prepares_inputs(self) -> bool:
        """Whether the reference's golden.py has a function that makes inputs valid."""
        return "__input__" in getattr(self.function, "__globals__", {})

    def results(self, reading: Reading, inputs: Sequence[Array | None]) -> list[Array]:
        """Call the reference, and raise `Rejected` if it raises anything."""
        dtypes = [each.dtype if each else "bool" for each in reading.outputs]
        room = _ROOM_BYTES + _ROOM_FACTOR * sum(x.nbytes for x in inputs if x is not None)
        with users_code(), _memory_limit(room):
            return expected_output.compute(
                self.function, self.is_golden, list(inputs), dict(reading.attributes), dtypes
            )

    def seen_from(self, folder: Path, root: Path) -> tuple[str, list[Edit]]:
        """Return the reference's name for a test in `folder`, and any edits that copy it there."""
        if isinstance(self.place, str):
            return f"{self.place}:{self.name}", []
        path = os.path.relpath(self.place, folder)
        is_near = root in self.place.parents[1:] and re.fullmatch(r"[\w./-]+", path)
        if is_near or self.place.is_relative_to(folder):
            return f"{path}:{self.name}", []
        copy = new_file(folder / self.place.name, self.place.read_bytes())
        return f"{self.place.name}:{self.name}", copy


class OperatorParts:
    """The reference, host code and forms of a test's operator. Each is loaded on first use."""

    def __init__(self, test: Path, request: KernelOptions, named: str | None, stack: ExitStack):
        self.folder = operator_folder(test)
        self.root = repository_of(test) or self.folder
        self._request, self._stack = request, stack
        self._settings, home = settings_of(self.folder)
        self._named, self._home = (
            (self._settings.reference, home) if named is None else (named, Path.cwd())
        )

    def require_named_reference(self) -> None:
        """Raise `UsageError` before anything runs if the named reference cannot be loaded."""
        if self._named:
            self._named_reference(self._named)

    @cached_property
    def reference(self) -> Reference | None:
        if self._named is not None:
            return self._named_reference(self._named) if self._named else None
        try:
            golden = golden_of(self.folder)
        except Rejected as why:
            raise Unrepairable(
                f"The operator's golden.py cannot be used: {why}. Mend that, or give --ref."
            ) from None
        if golden is None:
            return None
        return Reference(
            golden.function, True, Path(golden.title).resolve(), golden.function.__name__
        )

    @cached_property
    def runtime(self) -> Runtime | None:
        """The operator's runtime, or None if it has no host code that builds."""
        request = self._request
        with suppress(UsageError, Verdict):
            runtime = Runtime(
                self.folder, request.chip, request.folders, request.defines, request.timeout
            )
            return self._stack.enter_context(closing(runtime))
        return None

    @property
    def definition(self) -> Definition | None:
        return self.runtime.definition if self.runtime else None

    @property
    def forms(self) -> list[Form]:
        return stated_forms(self.definition, self._settings) if self.definition else []

    def _named_reference(self, named: str) -> Reference:
        function = named_reference(named, self._home).function
        place, _, name = named.rpartition(":")
        is_golden = "__golden__" in getattr(function, "__globals__", {})
        is_file = place.endswith(".py")
        return Reference(
            function, is_golden, (self._home / place).resolve() if is_file else place, name
        )


@contextmanager
def _memory_limit(room: int) -> Iterator[None]:
    """Limit new memory, since wrongly guessed shapes may broadcast to an enormous tensor."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    pages = int(Path("/proc/self/statm").read_text().split()[5])
    limit = pages * resource.getpagesize() + room
    is_tighter = soft == resource.RLIM_INFINITY or limit < soft
    resource.setrlimit(resource.RLIMIT_DATA, (limit if is_tighter else soft, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
