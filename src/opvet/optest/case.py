"""This is the OpTest base class. Paddle's many keywords are translated here, and go no further."""

import os
import random
import sys
import unittest
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from opvet.findings import Finding, Inconclusive, Mismatch, UsageError

try:
    import paddle
except ModuleNotFoundError as missing:
    raise UsageError("OpTest needs Paddle. Install it: pip install paddlepaddle") from missing

from opvet.call import hooks
from opvet.compare.precision import is_inexact
from opvet.compare.values import Pair
from opvet.optest import intent
from opvet.optest.gradients import GradientRequest, check_gradients, legacy_gradients, require_close
from opvet.optest.legacy import Legacy
from opvet.optest.modes import DECOMPOSED, EAGER, IN_PLACE, LEGACY, PIR, SYMBOLIC, Operator
from opvet.optest.names import has_backward, unknown
from opvet.optest.outputs import check_outputs
from opvet.optest.paddle_env import SWEEP_VARIABLE, hide_foreign_dtypes, paddle_mode
from opvet.optest.pir import primitives
from opvet.optest.places import device_place
from opvet.optest.spec import Operand, from_paddle, listed, positions, read_spec, to_paddle

__tracebackhide__ = True

# Paddle's tests draw their inputs from the global generators, and were written for these seeds.
_NUMPY_SEED, _PYTHON_SEED = 123, 124
_UNAVAILABLE = {
    "check_prim": "old-IR decomposition: Paddle 3's APIs no longer build old-IR programs",
    "check_cinn": "CINN: opvet does not run it",
    "check_pir_onednn": "oneDNN under PIR: opvet does not run it",
    "check_auto_parallel": "auto-parallel: opvet does not run it",
}
_MODE_KEYWORDS = {
    "check_dygraph": {EAGER, IN_PLACE},
    "check_pir": {PIR},
    "check_prim_pir": {DECOMPOSED},
    "check_symbol_infer": {SYMBOLIC},
}

# A test file that runs as a script has no runner that would do this for it.
if (_script := Path(getattr(sys.modules["__main__"], "__file__", ""))).is_file():
    hide_foreign_dtypes(_script)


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
        self._opvet_ran = self._opvet_compared = self._opvet_had_telling_data = False

    @classmethod
    def setUpClass(cls) -> None:
        cls.addClassCleanup(np.random.set_state, np.random.get_state())
        cls.addClassCleanup(random.setstate, random.getstate())
        np.random.seed(_NUMPY_SEED)
        random.seed(_PYTHON_SEED)
        cls.outputs = getattr(cls, "outputs", {})

    def check_output(self, *args: Any, **options: Any) -> None:
        """Compare every requested mode's results with `self.outputs`."""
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
        **switches: bool,
    ) -> None:
        modes = self._modes(check_dygraph=check_dygraph, **switches)
        with self._operator(place) as operator:
            expected = _expected(operator, no_check_set)
            check_outputs(operator, modes, expected, rtol, atol or inplace_atol)
            _sweep(operator, [output.name for output in expected])
        self._opvet_compared |= bool(operator.checked)

    def check_inplace_output_with_place(
        self, place: Any, no_check_set: Any = None, inplace_atol: float | None = None
    ) -> None:
        with self._operator(place) as operator:
            expected = _expected(operator, no_check_set)
            check_outputs(operator, [IN_PLACE], expected, None, inplace_atol)
            if not operator.checked:
                operator.notes.append(f"{IN_PLACE}: no form of python_api fits these arrays")

    def check_grad(self, *args: Any, **options: Any) -> None:
        """Check every requested mode's gradient against finite differences."""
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
        **switches: bool,
    ) -> None:
        """Check gradients on one place. Keywords about the differences' steps have no effect."""
        modes = self._modes(check_dygraph=check_dygraph, **switches)
        names = listed(inputs_to_check), listed(output_names), listed(no_grad_set)
        stated = listed(user_defined_grads), listed(user_defined_grad_outputs)
        request = GradientRequest(*names, max_relative_error, *stated)
        with self._operator(place) as operator:
            check_gradients(operator, modes, request)
            outputs = operator.spec.outputs
            wanted = [outputs[at].name for at in positions(request.outputs, outputs, "output")]
            _sweep(operator, wanted, request.inputs)

    def _get_gradient(
        self,
        input_to_check: Any,
        place: Any,
        output_names: Any,
        no_grad_set: Any,
        user_defined_grad_outputs: Any = None,
        parallel: bool = False,
        check_cinn: bool = False,
    ) -> list[Any]:
        names = listed(input_to_check), listed(output_names), listed(no_grad_set)
        request = GradientRequest(*names, cotangents=listed(user_defined_grad_outputs))
        with self._operator(place) as operator:
            return [to_paddle(gradient) for gradient in legacy_gradients(operator, request)]

    def _assert_is_close(
        self,
        numeric_grads: Sequence[Any],
        analytic_grads: Sequence[Any],
        names: Sequence[str],
        max_relative_error: float,
        msg_prefix: str,
        atol: float | None = None,
    ) -> None:
        for expected, actual, name in zip(numeric_grads, analytic_grads, names, strict=True):
            pair = Pair(name, from_paddle(actual), from_paddle(expected))
            require_close(f"{msg_prefix}: the gradient is wrong", pair, max_relative_error)
            self._opvet_ran = True

    def check_output_customized(
        self,
        checker: Callable[[list[Any]], Any],
        custom_place: Any = None,
        check_pir: bool = False,
    ) -> None:
        for place in [*self._get_places(), *([custom_place] if custom_place else [])]:
            self.check_output_with_place_customized(checker, place, check_pir)

    def check_output_with_place_customized(
        self, checker: Callable[[list[Any]], Any], place: Any, check_pir: bool = False
    ) -> None:
        """Hand each mode's outputs, shortest first, to `checker`. It may raise or return False."""
        modes = [LEGACY, PIR] if check_pir else [LEGACY]
        with self._operator(place) as operator:
            for mode, call in operator.calls(modes, None).items():
                with operator.attempt(mode, call):
                    if mode == LEGACY:  # Some tests override calc_output.
                        outputs = [np.array(tensor) for tensor in self.calc_output(place)]
                    else:
                        outputs = [to_paddle(array).copy() for array in call.run({}).values()]
                    answer = checker(sorted(outputs, key=lambda array: array.shape[:1] or (0,)))
                    operator.checked.add(mode)
                    if answer is not None and not np.all(answer):
                        message = f"The checker rejects {call.name}: it returned {answer}."
                        raise Mismatch(Finding("value", message))

    def calc_output(self, place: Any) -> list[Any]:
        return self._calc_output(place)[0]

    def _calc_output(
        self, place: Any, parallel: bool = False, no_check_set: Collection[str] | None = None
    ) -> tuple[list[Any], list[str]]:
        with self._operator(place) as operator:
            operator.reset_rng = lambda: None
            names = [output.name for output in operator.spec.outputs]
            only = [name for name in names if name not in no_check_set] if no_check_set else None
            call = operator.calls([LEGACY], only)[LEGACY]
            assert isinstance(call.function, Legacy)
            fetched = call.function.fetch(call.inputs)
            operator.checked.add(LEGACY)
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
        return any(value is not None and value in (dtype, name) for value in stated)

    def _modes(self, **switches: bool) -> set[str]:
        """Return the modes that a check's keywords ask for."""
        known = [*_MODE_KEYWORDS, *_UNAVAILABLE, "only_check_prim"]
        if strays := switches.keys() - known:
            raise unknown("keyword of this check", strays.pop(), known)
        chosen = [name for name, on in ({"check_symbol_infer": True} | switches).items() if on]
        self.opvet_not_run += [_UNAVAILABLE[name] for name in chosen if name in _UNAVAILABLE]
        modes = {mode for name in chosen for mode in _MODE_KEYWORDS.get(name, ())}
        has_api = getattr(self, "public_python_api", getattr(self, "python_api", None))
        if has_api and EAGER in modes and getattr(self, "use_custom_device", False):
            self.opvet_not_run.append(f"{EAGER}: use_custom_device turns it off, as in Paddle")
            modes -= {EAGER, IN_PLACE}
        if has_api and "only_check_prim" in chosen and modes & {EAGER, PIR, DECOMPOSED}:
            return {DECOMPOSED} if DECOMPOSED in modes else modes
        return modes | {LEGACY}

    @contextmanager
    def _operator(self, place: Any) -> Iterator[Operator]:
        on_place = paddle.base.framework._dygraph_place_guard(place)
        # An earlier test may have left any mode switched on.
        eager, plain = paddle_mode(static=False), primitives(forward=False, backward=False)
        with eager, plain, on_place, paddle.enable_grad():
            operator = Operator(self, place, self.opvet_not_run)
            # A check that raises has run too: some tests expect that.
            before, self._opvet_ran = self._opvet_ran, True
            yield operator
        self._opvet_ran = before or bool(operator.checked)

    def _callTestMethod(self, method: Callable[[], None]) -> None:
        """unittest runs each test through this, which lets a test that did nothing say so."""
        super()._callTestMethod(method)  # type: ignore[misc]
        owner: type = type(self)
        if self._opvet_compared and hooks.current().requires_gradient_tests:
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
        if hasattr(self, "no_need_check_grad") or intent.family_checks_gradient(type(self)):
            return
        spec = read_spec(self, [])
        dtypes = [operand.array.dtype for operand in spec.inputs]
        wide = any(dtype.kind == "f" and dtype.itemsize > 2 for dtype in dtypes)
        floating = any(is_inexact(output.array.dtype) for output in spec.outputs)
        if wide and floating and has_backward(spec.proto):
            message = (
                f"{type(self).__name__} passes its forward check, but nothing checks the gradient "
                f"of {spec.op_type}. Add a test that calls check_grad, or give the reason with "
                "@skip_check_grad_ci(reason=...)."
            )
            raise Inconclusive(Finding("unchecked", message))


def _expected(operator: Operator, no_check_set: Any) -> list[Operand]:
    skipped = set(listed(no_check_set))
    return [output for output in operator.spec.outputs if not {output.slot, output.name} & skipped]


def _sweep(operator: Operator, outputs: list[str], inputs: Sequence[str] = ()) -> None:
    if os.environ.get(SWEEP_VARIABLE) and operator.checked:
        from opvet.optest.sweeping import sweep_operator

        sweep_operator(operator, outputs, inputs)
