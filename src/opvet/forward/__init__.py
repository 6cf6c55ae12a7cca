"""Check an operator's outputs at one input: `assert_close` and `check_output`.

`reference.py` runs the operator and its reference, and `nesting.py` pairs the arrays in their
results. `dtypes.py` checks the dtype of each pair. `errors.py` finds out how each output was
computed, so that the package `compare` can derive its tolerance. `evidence.py` makes a comparison
inconclusive if it could not have failed.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from opvet.call import hooks
from opvet.call.arguments import Arguments, Keys
from opvet.call.constants import with_varied_parameters
from opvet.call.reference import Against, reference_for
from opvet.call.writes import Writable
from opvet.compare.structure import leaves
from opvet.compare.tolerance import given_bound
from opvet.compare.values import compare_pairs
from opvet.findings import Mismatch, UsageError
from opvet.forward.dtypes import dtype_mismatch
from opvet.forward.evidence import require_numbers, require_values
from opvet.forward.nesting import paired
from opvet.forward.reference import check_against_reference
from opvet.frameworks import framework_of
from opvet.frameworks.protocol import Framework
from opvet.frameworks.resident import passes_on_device

__tracebackhide__ = True


def assert_close(
    actual: Any, expected: Any, *, rtol: float | None = None, atol: float | None = None
) -> None:
    """Check that two tensors, or nested containers of them, are as close as their dtype allows.

    Shapes and dtypes must be equal. Integers and booleans are compared exactly.
    """
    given = given_bound(rtol, atol)
    actual, expected = hooks.current().compared(actual, expected)

    def compare(resident: Framework | None) -> None:
        pairs = list(paired(actual, expected, "actual", Mismatch, resident))
        for pair in pairs:
            if pair.actual.dtype != pair.expected.dtype:
                advice = "Cast one of them if that is intended."
                raise dtype_mismatch(pair.name, pair.actual.dtype, pair.expected.dtype, advice)
        require_values(pairs)
        compare_pairs("The result", pairs, given)
        require_numbers("The result", pairs, expected, "actual")

    tensors = [leaf for _, leaf in leaves((actual, expected))]
    framework = framework_of(tensors[0]) if tensors else None
    if not (framework and passes_on_device(framework, tensors, compare)):
        compare(None)


@hooks.intercepted
def check_output(
    fn: Callable[..., Any],
    *args: Any,
    ref: Callable[..., Any] | None = None,
    against: Against | None = None,
    kwargs: Mapping[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    inplace: Keys = (),
    seed: int = 0,
) -> None:
    """Check `fn(*args, **kwargs)` against a reference, with a bound derived for each element.

    `ref` gets NumPy arrays, and `against` gets a framework's tensors. Both get floats as float64.
    `inplace` names the arguments that `fn` is meant to overwrite. A write to any other is a fault.
    """
    given = given_bound(rtol, atol)
    arguments = Arguments(fn, args, kwargs).with_parameters()
    arguments = arguments.writing(Writable.of(arguments, inplace).inputs)
    reference = reference_for(arguments, ref, against)
    if reference is None:
        raise UsageError(
            "check_output needs against=, a function or module that takes the same tensors, or "
            "ref=, a function of NumPy arrays. To compare with arrays that you already have, use "
            "assert_close."
        )
    call = arguments.bind()
    varied = [index for index in arguments.replaceable if index not in reference.unseen]
    check = partial(check_against_reference, reference=reference, given=given, seed=seed)
    with call.isolated(gradients=False):
        call.in_each_configuration(partial(with_varied_parameters, call, varied, seed, check))
