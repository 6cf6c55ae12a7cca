"""Let a tool watch or change calls. This is the one place where a call is intercepted.

The checks, the native kernels and `OpTest` each offer their calls to the installed `Hook`.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from opvet.call.recorded import RecordedCall
from opvet.frameworks.protocol import Function, Pull, Tensor

if TYPE_CHECKING:
    from opvet.call.arguments import Arguments

__tracebackhide__ = True

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class Tap:
    """A tap sees each run of an operator that is not a Python function.

    This one changes nothing.
    """

    def forward(self, function: Function, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        return function(tensors)

    def backward(self, pull: Pull, wrt: Sequence[int]) -> Pull:
        """Wrap a backward that is in no framework's graph. It gives the gradients for `wrt`."""
        return pull


UNTAPPED = Tap()


class Hook:
    """Each method makes the call as it stands. A tool overrides those that concern it."""

    case_folder: Path | None = None
    """Where sweeps save their cases, if not in the project's own folder."""
    requires_gradient_tests = True
    """Whether an `OpTest` that checks no gradient is inconclusive."""

    def check(
        self, check: Callable[..., _Result], args: Sequence[Any], options: Mapping[str, Any]
    ) -> _Result:
        """Make a call of `check_output`, `check_grad` or `check`.

        The operator is first in `args`.
        """
        return check(*args, **options)

    def invoke(
        self,
        arguments: "Arguments",
        fn: Callable[..., Any],
        tensors: Sequence[Tensor],
        run: Callable[[Sequence[Tensor]], _Result],
    ) -> _Result:
        """Run a checked function or its reference once. `tensors` include the parameters."""
        return run(tensors)

    def backward_tap(self, arguments: "Arguments") -> Tap:
        """Return the tap for the backward that a checked function brings."""
        return UNTAPPED

    def compared(self, actual: Any, expected: Any) -> tuple[Any, Any]:
        """Return the two values that `assert_close` is to compare."""
        return actual, expected

    def operator(
        self, name: str, fn: Callable[..., _Result], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> _Result:
        """Call an operator outside the control of any check, as when a test launches a kernel."""
        return fn(*args, **kwargs)

    def tap(self, name: str, record: Callable[[], RecordedCall]) -> Tap:
        """Return the tap for all runs in one check of an `OpTest`.

        `record` describes its operator.
        """
        return UNTAPPED

    def gradient_tap(self, operators: Collection[str], names: Sequence[str]) -> Tap:
        """Return the tap for the backward alone of an operator that goes by any of these names."""
        return UNTAPPED


UNHOOKED = _hook = Hook()


def current() -> Hook:
    return _hook


@contextmanager
def installed(hook: Hook) -> Iterator[None]:
    """Install a hook for the whole process, since a backward pass may run in another thread."""
    global _hook
    before, _hook = _hook, hook
    try:
        yield
    finally:
        _hook = before


def intercepted(check: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Offer each call of a public check to the hook."""

    @wraps(check)
    def offered(*args: _Parameters.args, **options: _Parameters.kwargs) -> _Result:
        return _hook.check(check, args, options)

    return offered
