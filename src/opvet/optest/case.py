"""The OpTest base class. Paddle's many keywords are translated here, and go no further."""

import os
import random
import unittest
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from opvet.findings import Finding, Inconclusive, UsageError

try:
    import paddle
except ModuleNotFoundError as missing:
    raise UsageError("OpTest needs Paddle. Install it: pip install paddlepaddle") from missing

from opvet.compare.precision import is_inexact
from opvet.optest import intent
from opvet.optest.gradients import Wanted, check_gradients
from opvet.optest.legacy import Legacy
from opvet.optest.modes import LEGACY, PIR, Operator, Request
from opvet.optest.outputs import check_outputs
from opvet.optest.paddle_env import SWEEP_VARIABLE, paddle_mode
from opvet.optest.pir import primitives
from opvet.optest.places import device_place
from opvet.optest.spec import read_spec, to_paddle, unknown

# Paddle's tests draw their inputs from the global generators, and were written for these seeds.
_NUMPY_SEED, _PYTHON_SEED = 123, 124
_UNAVAILABLE = {
    "check_prim": "old-IR decomposition: Paddle 3's APIs no longer build old-IR programs",
    "check_cinn": "CINN: opvet does not run it",
    "check_pir_onednn": "oneDNN under PIR: opvet does not run it",
    "check_auto_parallel": "auto-parallel: opvet does not run it",
}
_MODE_KEYWORDS = (
    *("check_dygraph", "check_pir", "check_prim_pir", "check_symbol_infer", "only_check_prim"),
    *_UNAVAILABLE,
)


class _UnlessInherited:
    """Loaders call `runTest` in a class without tests. A base of other classes needs none."""

    def __get__(self, test: object, owner: type) -> Callable[..., None]:
        if owner is OpTest or owner.__subclasses__() or intent.tests_of(owner):
            raise AttributeError("runTest")
        return _no_tests if test is None else _no_tests.__get__(test)


def _no_tests(test: object) -> None:
    message = f"{type(test).__name__} checks nothing: it has no test that calls a check."
    raise Inconclusive(Finding("unchecked", message))


class OpTest(unittest.TestCase):
    """Set `op_type`, `python_api`, `inputs`, `attrs` and `outputs` in `setUp`."""

    op_type: str
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    dtype: Any = None
    check_prim = check_prim_pir = check_pir_onednn = False
    runTest = _UnlessInherited()

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.opvet_not_run: list[str] = []
        self._opvet_scopes: list[Any] = []
        self._opvet_ran = self._opvet_compared = False

    @classmethod
    def setUpClass(cls) -> None:
        cls.addClassCleanup(np.random.set_state, np.random.get_state())
        cls.addClassCleanup(random.setstate, random.getstate())
        np.random.seed(_NUMPY_SEED)
        random.seed(_PYTHON_SEED)
        cls.outputs = getattr(cls, "outputs", {})

    def check_output(self, *args: Any, **options: Any) -> None:
        """Compare every requested mode's results with `self.outputs`."""
        __tracebackhide__ = True
        for place in self._get_places():
            self.check_output_with_place(place, *args, **options)

    def check_output_with_place(
        self,
        place: Any,
        atol: float | None = None,
        rtol: float | None = None,
        no_check_set: Collection[str] | None = None,
        equal_nan: bool = True,
        check_dygraph: bool = True,
        *,
        inplace_atol: float | None = None,
        **modes: bool,
    ) -> None:
        __tracebackhide__ = True
        request = self._request(check_dygraph=check_dygraph, **modes)
        with self._operator(place) as operator:
            check_outputs(operator, request, no_check_set or (), rtol, atol or inplace_atol)
            skipped = set(no_check_set or ())
            outputs = [
                each for each in operator.spec.outputs if not {each.slot, each.name} & skipped
            ]
            _sweep(operator, request, [each.name for each in outputs])
        self._opvet_compared = operator.ran

    def check_grad(self, *args: Any, **options: Any) -> None:
        """Check every requested mode's gradient against finite differences."""
        __tracebackhide__ = True
        for place in self._get_places():
            self.check_grad_with_place(place, *args, **options)

    def check_grad_with_place(
        self,
        place: Any,
        inputs_to_check: str | Collection[str],
        output_names: str | Collection[str],
        no_grad_set: Collection[str] | None = None,
        numeric_grad_delta: float | None = None,
        in_place: bool = False,
        max_relative_error: float | None = None,
        user_defined_grads: Any = None,
        user_defined_grad_outputs: Any = None,
        check_dygraph: bool = True,
        *,
        atol: float | None = None,
        numeric_place: Any = None,
        **modes: bool,
    ) -> None:
        """Steps are chosen per element and inputs are always fresh, so some keywords do nothing."""
        __tracebackhide__ = True
        request = self._request(check_dygraph=check_dygraph, **modes)
        wanted = Wanted(
            _listed(inputs_to_check) or [],
            _listed(output_names) or [],
            _listed(no_grad_set) or [],
            max_relative_error,
            _listed(user_defined_grads) or None,
            _listed(user_defined_grad_outputs),
        )
        with self._operator(place) as operator:
            check_gradients(operator, request, wanted)
            if wanted.gradients is None:  # A stated gradient need not be the derivative.
                spec = operator.spec
                places = spec.positions(wanted.outputs, spec.outputs, "output")
                _sweep(operator, request, [spec.outputs[at].name for at in places], wanted.inputs)

    def check_output_customized(
        self,
        checker: Callable[[list[Any]], None],
        custom_place: Any = None,
        check_pir: bool = False,
    ) -> None:
        __tracebackhide__ = True
        for place in [*self._get_places(), *([custom_place] if custom_place else [])]:
            self.check_output_with_place_customized(checker, place, check_pir)

    def check_output_with_place_customized(
        self, checker: Callable[[list[Any]], None], place: Any, check_pir: bool = False
    ) -> None:
        """Hand each mode's outputs, shortest first, to the test's own `checker`."""
        __tracebackhide__ = True
        with self._operator(place) as operator:
            calls = operator.calls(Request(eager=False, pir=check_pir), None)
            with operator.attempt(LEGACY, None):
                checker(sorted(map(np.array, self.calc_output(place)), key=_length))
            if PIR in calls:
                with operator.attempt(PIR, None):
                    checker(sorted(map(to_paddle, calls[PIR].run({}).values()), key=_length))

    def calc_output(self, place: Any) -> list[Any]:
        return self._calc_output(place)[0]

    def _calc_output(
        self, place: Any, parallel: bool = False, no_check_set: Collection[str] | None = None
    ) -> tuple[list[Any], list[str]]:
        with self._operator(place) as operator:
            operator.hold = lambda: None
            names = [value.name for value in operator.spec.outputs]
            only = [name for name in names if name not in no_check_set] if no_check_set else None
            call = operator.calls(Request(eager=False), only)[LEGACY]
            assert isinstance(call.function, Legacy)
            fetched = call.function.fetch(call.inputs)
            operator.ran = True
            self._opvet_scopes.append(call.function.scope)
        return list(fetched.values()), list(fetched)

    def _get_places(self) -> list[Any]:
        return [paddle.CPUPlace() if getattr(self, "_cpu_only", False) else device_place()]

    def is_bfloat16_op(self) -> bool:
        return self._computes_in(np.uint16, "bfloat16")

    def is_float16_op(self) -> bool:
        return self._computes_in(np.float16, "float16")

    def is_mkldnn_op(self) -> bool:
        keys = ("use_mkldnn", "use_onednn")
        return any(getattr(self, key, False) or getattr(self, "attrs", {}).get(key) for key in keys)

    is_onednn_op = is_mkldnn_op

    def _check_grad_helper(self) -> None:
        """Tests call this to satisfy bookkeeping that opvet does not keep."""

    @staticmethod
    def np_dtype_to_base_dtype(value: Any) -> Any:
        return value

    np_value_to_base_value = np_dtype_to_base_dtype

    def _computes_in(self, dtype: type, name: str) -> bool:
        attrs = getattr(self, "attrs", {})
        keys = ("dtype", "output_dtype", "mkldnn_data_type", "onednn_data_type")
        stated = [getattr(self, key, None) for key in keys] + [attrs.get(key) for key in keys[2:]]
        return any(each is not None and each in (dtype, name) for each in stated)

    def _request(self, **modes: bool) -> Request:
        if stray := modes.keys() - set(_MODE_KEYWORDS):
            raise unknown("keyword of this check", stray.pop(), _MODE_KEYWORDS)
        return Request(
            eager=modes["check_dygraph"] and not getattr(self, "use_custom_device", False),
            pir=modes.get("check_pir", False),
            decomposed=modes.get("check_prim_pir", False),
            symbolic=modes.get("check_symbol_infer", True),
            only_decomposed=modes.get("only_check_prim", False),
            unavailable=tuple(why for keyword, why in _UNAVAILABLE.items() if modes.get(keyword)),
        )

    @contextmanager
    def _operator(self, place: Any) -> Iterator[Operator]:
        on_place = paddle.base.framework._dygraph_place_guard(place)
        # An earlier test may have left any mode switched on.
        with paddle_mode(static=False), primitives(forward=False, backward=False), on_place:
            operator = Operator(self, read_spec(self), place, self.opvet_not_run)
            # A check that raises has run too: some tests expect that.
            before, self._opvet_ran = self._opvet_ran, True
            yield operator
        self._opvet_ran = before or operator.ran

    def _callTestMethod(self, method: Callable[[], None]) -> None:
        """unittest runs each test through this, which lets a test that did nothing say so."""
        __tracebackhide__ = True
        super()._callTestMethod(method)  # type: ignore[misc]
        owner: type = type(self)
        if self._opvet_compared:
            self._require_gradient_test()
        if self._opvet_ran:
            return
        if intent.checks_nothing(owner):
            _no_tests(self)
        code = intent.code_of(owner, self._testMethodName)
        if self.opvet_not_run:
            self.skipTest("nothing ran: " + "; ".join(dict.fromkeys(self.opvet_not_run)))
        if intent.is_empty(code):
            self.skipTest("nothing ran: the test is empty")
        if intent.mentions(code, "check_output", "check_grad") and not intent.asserts(code):
            self.skipTest("nothing ran: the test reached none of its checks on this machine")

    def _require_gradient_test(self) -> None:
        __tracebackhide__ = True
        if hasattr(self, "no_need_check_grad") or intent.family_checks_gradient(type(self)):
            return
        spec = read_spec(self)
        wide = [value.array.dtype for value in spec.inputs if value.array.dtype.kind == "f"]
        floating = any(is_inexact(value.array.dtype) for value in spec.outputs)
        kernels = paddle.base.core._get_registered_phi_kernels
        if (
            floating
            and any(dtype.itemsize > 2 for dtype in wide)
            and f"{spec.op_type}_grad" in kernels()
        ):
            message = (
                f"{type(self).__name__} passes its forward check, but nothing checks the gradient "
                f"of {spec.op_type}. Add a test that calls check_grad, or give the reason with "
                "@skip_check_grad_ci(reason=...)."
            )
            raise Inconclusive(Finding("unchecked", message))


def _sweep(
    operator: Operator, request: Request, outputs: list[str], inputs: Sequence[str] = ()
) -> None:
    __tracebackhide__ = True
    if os.environ.get(SWEEP_VARIABLE):
        from opvet.optest.sweeping import sweep_operator

        sweep_operator(operator, request, outputs, inputs)


def _listed(value: Any) -> Sequence[Any] | None:
    if isinstance(value, set | frozenset):
        return sorted(value)
    return value if value is None or isinstance(value, list | tuple) else [value]


def _length(array: Any) -> int:
    return len(array) if array.ndim else 0
