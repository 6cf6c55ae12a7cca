"""The helper modules that Paddle's test files import."""

import ml_dtypes
import numpy as np
import paddle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kits import Paddle, normal

from opvet.optest.standins import decorator_helper, gradient_checker, op, op_test, testsuite, utils

CPU = paddle.CPUPlace()


@given(st.lists(st.floats(width=32, allow_nan=False), max_size=5))
def test_bfloat16_conversion_truncates_and_is_undone(values):
    bits = op_test.convert_float_to_uint16(np.array(values))
    restored = op_test.convert_uint16_to_float(bits)
    assert np.array_equal(restored, bits.view(ml_dtypes.bfloat16).astype("float32"))
    assert np.all(np.abs(restored) <= np.abs(values))
    np.testing.assert_allclose(restored, values, rtol=2**-7, atol=1e-38)


def test_an_operator_runs_on_a_scope():
    scope = paddle.base.core.Scope()
    scope.var("x").get_tensor().set(np.ones(3), CPU)
    result = scope.var("y").get_tensor()
    op.Operator("scale", X="x", Out="y", scale=3.0).run(scope, CPU)
    assert np.array(result).tolist() == [3, 3, 3]


def test_the_numeric_gradient_is_that_of_the_mean():
    scope, inputs = paddle.base.core.Scope(), {"X": normal(2, 3)}
    square = testsuite.create_op(scope, "square", inputs, {"Out": normal(2, 3)}, {})
    gradient = op_test.get_numeric_gradient(CPU, scope, square, inputs, "X", ["Out"])
    np.testing.assert_allclose(gradient, inputs["X"] / 3)


@decorator_helper.prog_scope()
def check_program(check, fn):
    x = paddle.static.data("x", [2, 3], "float64")
    x.stop_gradient = False
    check([x], fn(x), x_init=normal(2, 3), place=CPU, eps=0.005)


def test_higher_derivatives_of_a_program_are_checked(fails):
    with utils.static_guard():
        for check in (gradient_checker.double_grad_check, gradient_checker.triple_grad_check):
            check_program(check, lambda x: x * x * x)
        for check in (gradient_checker.grad_check, gradient_checker.double_grad_check):
            fails(check_program, check, lambda x: x * x * x.detach())


def test_higher_derivatives_in_eager_mode_are_checked(fails):
    cut = Paddle().custom(lambda x: x * x, lambda x, grad: grad * 2 * x.detach())
    check, options = gradient_checker.triple_grad_check_for_dygraph, {"x_init": [normal(4)]}
    check(lambda x: paddle.tanh(x[0]), None, None, **options)
    fails(check, lambda x: cut(x[0]), None, None, **options)


def test_newer_files_get_places_and_devices():
    assert paddle.static.Executor(op_test.get_places()[0]).place == op_test.get_device_place()
    assert (op_test.get_devices(), op_test.get_cuda_version()) == (["cpu"], -1)
    assert not op_test.is_custom_device()
    assert not op_test.check_cudnn_version_and_compute_capability(8100, 8)
    assert utils.get_places(lambda: False, isStr=True) == [utils.convert_place(CPU)] == ["cpu"]


def test_the_gradient_checker_takes_paddles_positional_arguments_and_no_others(fails):
    def by_position(x, y, x_init, place, eps):
        gradient_checker.grad_check(x, y, [], {"x": x_init}, place, None, eps)

    with utils.static_guard():
        check_program(by_position, lambda x: x * x)
        fails(check_program, by_position, lambda x: x * x.detach())
    with pytest.raises(TypeError, match="x_int"):
        gradient_checker.double_grad_check(None, None, x_int=normal(2))


def test_the_dtype_of_a_programs_result_is_checked(fails):
    inputs, dtypes = [([2], "bool"), ([2],)], ["float32", "float64", "uint16"]
    op_test.check_out_dtype(lambda _, x, **more: paddle.scale(x, **more), inputs, dtypes, 1, bias=1)
    narrowing = lambda _, x: x.astype("float32")  # noqa: E731
    assert "expected float64" in fails(op_test.check_out_dtype, narrowing, inputs, dtypes, 1)
    assert paddle.in_dynamic_mode()


def test_a_translated_test_runs_on_the_old_ir():
    @utils.to_pir_pt_test
    def run():
        return paddle.framework.use_pir_api(), paddle.get_flags("FLAGS_enable_pir_in_executor")

    with utils.static_guard():
        assert run() == (False, {"FLAGS_enable_pir_in_executor": True})
        assert paddle.framework.use_pir_api()
