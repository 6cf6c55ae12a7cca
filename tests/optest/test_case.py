"""OpTest passes right operators, and has none of the original's blind spots."""

import numpy as np
import paddle
import pytest
from kits import Paddle, normal, with_gradient_times
from optest.classes import (
    X,
    assert_raised,
    forward,
    gradient,
    operator,
    outcome,
    scale,
    softmax,
    tanh,
    unary,
)

import opvet
from opvet import Inconclusive, Mismatch, UsageError
from opvet.call import hooks
from opvet.optest.legacy import Legacy
from opvet.optest.standins import op_test, utils

KIT = Paddle()
ALL_MODES = {"check_pir": True, "check_prim_pir": True}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("check", [forward(**ALL_MODES), gradient(**ALL_MODES)])
def test_a_right_operator_passes_in_every_mode(check, dtype):
    api = paddle.nn.functional.softmax
    assert outcome(check, **softmax(api, X.astype(dtype)), prim_op_type="comp") is None


def in_static_graphs_only(wrong):
    return lambda x: paddle.tanh(x) if paddle.in_dynamic_mode() else wrong(x)


@pytest.mark.parametrize(
    ("check", "wrong"),
    [
        (forward, lambda x: paddle.tanh(x) * 1.0001),
        (gradient, lambda x: paddle.tanh(x) + (x - x.detach()) * 0.001),
    ],
)
def test_check_pir_really_runs_the_static_graph(check, wrong):
    attributes = tanh(in_static_graphs_only(wrong))
    assert outcome(check(), **attributes) is None
    assert_raised(outcome(check(check_pir=True), **attributes), Mismatch, "tanh (PIR)")


@pytest.mark.parametrize("size", [(12, 10), (512, 256)])
def test_a_further_mode_whose_outputs_agree_is_still_held_to_its_gradient(monkeypatch, size):
    case, backward = tanh(x=normal(*size)), Legacy._backward
    assert outcome(gradient(check_pir=True), **case) is None
    monkeypatch.setattr(Legacy, "_backward", lambda *args: [it * 1.01 for it in backward(*args)])
    assert_raised(outcome(gradient(check_pir=True), **case), Mismatch, "tanh (legacy)")


def test_a_static_graph_with_another_shape_of_output_fails_without_taking_the_cotangent():
    case = tanh(in_static_graphs_only(lambda x: paddle.tanh(paddle.concat([x, x]))))
    assert_raised(outcome(gradient(check_pir=True), **case), Mismatch, "shape (24, 10)")


def test_large_arrays_that_share_memory_with_paddle_are_compared_and_left_as_they_were():
    x = normal(512, 256)
    before, wrong = x.copy(), np.tanh(x)
    wrong[-1, -1] += 1e-3
    assert outcome(forward(check_pir=True), **tanh(x=x)) is None
    assert_raised(outcome(forward(), **tanh(lambda x: paddle.tanh_(x), x)), Mismatch, "modified")
    for options in ({}, {"check_dygraph": False}, {"check_dygraph": False, "check_pir": True}):
        result = outcome(forward(**options), **unary("tanh", paddle.tanh, wrong, x))
        assert_raised(result, Mismatch, "[511, 255]")
    np.testing.assert_array_equal(x, before)


def test_the_decomposed_program_really_runs():
    attributes = tanh(public_python_api=lambda x: paddle.tanh(x) * 1.001, prim_op_type="comp")
    assert_raised(outcome(forward(check_prim_pir=True), **attributes), Mismatch, "(decomposed)")


def test_the_in_place_form_really_runs(monkeypatch):
    def api(x):
        return paddle.tanh(x)

    api.__module__ = "paddle"
    monkeypatch.setattr(paddle, "api_", lambda x: x.sin_(), raising=False)
    assert_raised(outcome(forward(), **tanh(api)), Mismatch, "(in-place)")


def test_symbolic_shapes_are_really_compared(monkeypatch):
    pir = paddle.base.libpaddle.pir
    analyse = pir.get_shape_constraint_ir_analysis

    def misled(program):
        data = program.global_block().ops[0]
        data.result(0).set_type(pir.create_shaped_type(data.result(0).type(), [12, 11]))
        data.set_int_array_attr("shape", [12, 11])
        return analyse(program)

    assert outcome(forward(check_pir=True), **tanh()) is None
    monkeypatch.setattr(pir, "get_shape_constraint_ir_analysis", misled)
    assert_raised(outcome(forward(check_pir=True), **tanh()), Mismatch, "Symbolic inference")


def test_an_operator_without_python_api_runs_by_its_legacy_name():
    assert outcome(forward(), **tanh(None)) is None
    assert outcome(gradient(), **tanh(None)) is None
    assert_raised(outcome(forward(), **unary("tanh", None, np.sin(X))), Mismatch, "(legacy)")


def test_no_grad_set_freezes_an_input():
    frozen = []

    def api(x, y):
        frozen.append(x.stop_gradient)
        return x * y

    attributes = unary("elementwise_mul", api, X * X) | {"inputs": {"X": X, "Y": X.copy()}}
    assert outcome(gradient(["Y"], no_grad_set=set("X"), check_pir=True), **attributes) is None
    assert all(frozen)
    assert_raised(outcome(gradient(no_grad_set=set("X")), **attributes), UsageError, "no_grad_set")


def test_lists_of_inputs_and_outputs_go_by_their_inner_names():
    def concat(api):
        inputs = {"X": [("a", X), ("b", X[:3])]}
        return unary("concat", api, np.r_[X, X[:3]], attrs={"axis": 0}) | {"inputs": inputs}

    assert outcome(gradient(["b"], check_pir=True), **concat(paddle.concat)) is None
    wrong = with_gradient_times(KIT, 2.0)
    faulty = concat(lambda x, axis: paddle.concat([x[0], wrong(x[1])], axis))
    assert_raised(outcome(gradient(["a", "b"]), **faulty), Mismatch, "input b")
    parts = [("left", X[:, :5]), ("right", X[:, 5:])]
    split = unary("split", paddle.split, parts, attrs={"num": 2, "axis": 1})
    assert outcome(forward(check_pir=True), **split) is None
    assert outcome(gradient(output=["right"], check_pir=True), **split) is None


def test_attributes_reach_parameters_of_the_same_name_in_any_order():
    def api(x, axis2=1, offset=0, axis1=0):
        return paddle.trace(x, offset, axis1, axis2)

    attributes = unary("trace", api, np.trace(X, 2), attrs={"offset": 2, "axis1": 0, "axis2": 1})
    assert outcome(forward(check_pir=True), **attributes | {"inputs": {"Input": X}}) is None


@pytest.mark.parametrize("factor", [0.0, -1.0, 100.0, 1.001])
def test_a_wrong_softmax_gradient_fails(factor):
    wrong = with_gradient_times(KIT, factor)
    attributes = softmax(lambda x, axis=-1: paddle.nn.functional.softmax(wrong(x)))
    assert_raised(outcome(gradient(), **attributes), Mismatch)
    if factor != 1.001:
        assert_raised(outcome(gradient(max_relative_error=200), **attributes), Mismatch)


def test_a_zero_layer_norm_gradient_fails():
    zero = with_gradient_times(KIT, 0.0)
    attributes = unary("layer_norm", lambda x: paddle.nn.functional.layer_norm(zero(x), 10), X)
    attributes |= {"outputs": {"Y": X}, "python_out_sig": ["Y"]}
    assert_raised(outcome(gradient(output="Y"), **attributes), Mismatch)


@pytest.mark.parametrize(
    "misuse", [lambda g: g.flip(0), lambda g: g.mean().expand_as(g), lambda g: g * 0 + 1 / X.size]
)
def test_a_misused_cotangent_fails(misuse):
    api = KIT.custom(paddle.tanh, lambda x, grad: misuse(grad) * (1 - x.tanh() ** 2))
    assert_raised(outcome(gradient(), **tanh(api)), Mismatch)
    given = [(1 - np.tanh(X) ** 2) / X.size]
    assert_raised(outcome(gradient(user_defined_grads=given), **tanh(api)), Mismatch)


def test_a_transpose_whose_backward_is_a_reshape_fails():
    wrong = KIT.custom(lambda x: x.T * 1, lambda x, grad: grad.reshape(x.shape))
    attributes = unary("transpose2", lambda x, perm: wrong(x), X.T, attrs={"axis": [1, 0]})
    assert_raised(outcome(gradient(), **attributes), Mismatch, "transposed")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_zero_gradient_on_many_elements_fails(dtype):
    api = KIT.custom(paddle.tanh, lambda x, grad: grad * 0)
    assert_raised(outcome(gradient(), **tanh(api, normal(2000).astype(dtype))), Mismatch)


def test_user_defined_gradients_and_cotangents_are_compared():
    seed = normal(12, 10, seed=1)
    right = seed * (1 - np.tanh(X) ** 2)
    options = {"user_defined_grad_outputs": [seed], "check_pir": True}
    assert outcome(gradient(user_defined_grads=[right], **options), **tanh()) is None
    result = outcome(gradient(user_defined_grads=[right * 1.02], **options), **tanh())
    assert_raised(result, Mismatch, "user_defined_grads")


def test_a_surrogate_gradient_that_the_test_states_passes():
    attributes = unary("fake_quantize_dequantize_abs_max", None, X, X.astype("float32"))
    attributes |= {"outputs": {"Out": X, "OutScale": np.ones(1)}}
    assert outcome(gradient(user_defined_grads=[np.ones_like(X) / X.size]), **attributes) is None


def test_small_outputs_are_not_zeros():
    x = (X * 2.5e-6).astype("float32")
    assert_raised(outcome(forward(), **scale(paddle.scale, x, x * 0)), Mismatch)
    assert_raised(outcome(forward(atol=1e-4), **scale(paddle.scale, x, x * 3)), Inconclusive)


@pytest.mark.parametrize("options", [{}, {"rtol": 1e-12}])
def test_a_float64_expectation_that_is_slightly_off_fails(options):
    off = tanh(outputs={"Out": np.tanh(X) * (1 + 9e-6)})
    assert_raised(outcome(forward(**options), **off), Mismatch)
    assert outcome(forward(rtol=1e-4), **off) is None


def test_a_narrowed_result_and_an_overwritten_input_fail():
    assert_raised(
        outcome(forward(), **tanh(lambda x: x.tanh().astype("float32"))), Mismatch, "dtype"
    )
    assert_raised(outcome(forward(), **tanh(lambda x: x.tanh_())), Mismatch, "modified input X")


def test_float16_on_the_cpu_runs_or_is_skipped_but_never_passes_unrun():
    x = X.astype("float16")
    assert outcome(forward(), **tanh(x=x)).startswith("skipped: nothing ran: eager: no float16")
    raising = tanh(lambda x: 1 / 0, x, outputs={"Out": x * 0 + 999})
    assert_raised(outcome(forward(), **raising), ZeroDivisionError)
    assert outcome(forward(), **scale(paddle.scale, x, x * 2)) is None
    assert_raised(outcome(forward(), **scale(paddle.scale, x, x * 0 + 999)), Mismatch)


def test_bfloat16_is_compared_with_the_expected_values():
    x, twice = map(op_test.convert_float_to_uint16, (X, X * 2))
    assert outcome(forward(check_pir=True), **scale(paddle.scale, x, twice)) is None
    assert outcome(gradient(check_pir=True), **scale(paddle.scale, x, twice)) is None
    constant = op_test.convert_float_to_uint16(X * 0 + 999)
    assert_raised(outcome(forward(), **scale(paddle.scale, x, constant)), Mismatch)
    assert_raised(outcome(forward(), **scale(lambda x: paddle.scale(x, -50), x, twice)), Mismatch)


def test_lod_is_carried_and_compared():
    def with_lod(expected):
        return scale(paddle.scale, (X, [[5, 7]]), (X * 2, expected))

    assert outcome(forward(check_pir=True), **with_lod([[5, 7]])) is None
    assert_raised(outcome(forward(), **with_lod([[6, 6]])), Mismatch, "LoD")


def test_a_customized_checker_gets_each_modes_outputs():
    seen = []
    assert (
        outcome(lambda self: self.check_output_customized(seen.append, check_pir=True), **tanh())
        is None
    )
    np.testing.assert_allclose(seen, [[np.tanh(X)]] * 2)


@pytest.mark.parametrize(
    ("check", "change", "words"),
    [
        (forward(), {"op_type": "tahn"}, "Did you mean 'tanh'?"),
        (forward(), {"op_type": None}, "must set self.op_type"),
        (forward(), {"inputs": {"Input": X}}, "Did you mean 'X'?"),
        (forward(), {"outputs": {"out": X}}, "Did you mean 'Out'?"),
        (forward(), {"op_type": "scale", "attrs": {"scael": 2.0}}, "Did you mean 'scale'?"),
        (forward(chek_pir=True), {}, "Did you mean 'check_pir'?"),
        (gradient(["x"]), {}, "Did you mean 'X'?"),
        (gradient(output="Output"), {}, "Did you mean 'Out'?"),
        (gradient([]), {}, "at least one input"),
        (gradient(no_grad_set={"Z"}), {}, "'Z' is no input"),
    ],
)
def test_a_misspelt_name_is_named_with_the_nearest_right_one(check, change, words):
    assert_raised(outcome(check, **tanh() | change), UsageError, words)


def test_a_class_that_checks_nothing_is_named():
    assert_raised(outcome(None, **tanh()), Inconclusive, "Case checks nothing")
    assert_raised(outcome(lambda self: None, **tanh()), Inconclusive, "Case checks nothing")
    assert_raised(outcome(forward(), **tanh(outputs={})), Inconclusive, "nothing to compare")
    forward_only = outcome(forward(), **tanh(no_need_check_grad=None))
    assert_raised(forward_only, Inconclusive, "nothing checks the gradient of tanh")


def test_a_test_that_ran_nothing_is_skipped_and_one_with_its_own_assertion_passes():
    def on_gpu_only(self):
        if paddle.is_compiled_with_cuda():
            self.check_output()

    assert outcome(lambda self: None, **tanh(test_real=forward())).endswith("the test is empty")
    assert outcome(on_gpu_only, **tanh()).startswith("skipped: nothing ran")
    assert outcome(lambda self: self.assertEqual(1, 1), **tanh()) is None


@pytest.mark.parametrize("static", [False, True])
def test_a_check_leaves_paddles_mode_and_the_tests_arrays_as_they_were(static):
    x = X.copy()
    with utils.static_guard() if static else paddle.no_grad():
        assert outcome(gradient(**ALL_MODES), **tanh(x=x)) is None
        assert paddle.in_dynamic_mode() != static
    assert not paddle.base.core._is_bwd_prim_enabled()
    assert np.array_equal(x, X)


def notes_of(check, **attributes):
    notes = []

    def test(self):
        check(self)
        notes.extend(self.opvet_not_run)

    assert outcome(test, **attributes) is None
    return " ".join(notes)


NONE, BIAS = np.zeros((4, 0)), normal(4, 5)
NO_INDEX = np.zeros(0, "int64")
EMPTY = {
    "input and output": tanh(x=NONE),
    "reduced axis": operator("reduce_sum", paddle.sum, {"X": NONE}, np.zeros(4), dim=[1]),
    "inner size": operator(
        "addmm", paddle.addmm, {"Input": BIAS, "X": NONE, "Y": np.zeros((0, 5))}, BIAS * 2, Beta=2.0
    ),
    "index": operator("gather", paddle.gather, {"X": X, "Index": NO_INDEX}, X[:0]),
    "broadcast operand": operator(
        "elementwise_mul", paddle.multiply, {"X": BIAS[:, :1], "Y": NONE}, NONE
    ),
}


@pytest.mark.parametrize("kind", EMPTY)
def test_empty_tensors_pass_with_the_right_shapes_only(kind):
    case = EMPTY[kind]
    assert outcome(forward(check_pir=True), **case) is None
    assert outcome(gradient(list(case["inputs"]), check_pir=True), **case) is None
    other = {"outputs": {"Out": case["outputs"]["Out"][None]}}
    assert_raised(outcome(forward(), **case | other), Mismatch, "has shape")


def test_a_wrong_gradient_beside_an_empty_tensor_fails(monkeypatch):
    ones = KIT.custom(lambda x: x[:0] * 1, lambda x, grad: paddle.ones_like(x))
    case = EMPTY["index"] | {"python_api": lambda x, index: ones(x)}
    assert_raised(outcome(gradient(), **case), Mismatch, "gradient is not zero")
    doubled = with_gradient_times(KIT, 2.0)
    case = EMPTY["inner size"] | {"python_api": lambda bias, x, y: doubled(bias) * 2}
    assert_raised(outcome(gradient(["X", "Input"]), **case), Mismatch, "input Input")
    monkeypatch.setattr(Legacy, "_backward", lambda *_: [NONE.T])
    assert_raised(outcome(gradient(), **tanh(x=NONE)), Mismatch, "wrong shape")


STACK, OTHER = normal(2, 1, 3, 4), normal(1, 5, 4, 2)


@pytest.mark.parametrize(
    "case",
    [
        operator("add", paddle.add, {"X": X, "Y": X[0]}, X + X[0]),
        operator("multiply", paddle.multiply, {"X": X, "Y": X[0]}, X * X[0]),
        operator("max", paddle.max, {"X": X}, X.max()),
        operator("sum", paddle.sum, {"X": X}, X.sum()),
        operator("sum", paddle.sum, {"X": X}, X.sum(1, keepdims=True), axis=1, keepdim=True),
        operator("sum", paddle.add_n, {"X": [("a", X), ("b", X * 2)]}, X * 3),
        operator("mean", paddle.mean, {"X": X}, X.mean(0), dim=[0]),
        operator("mean", None, {"X": X}, X.mean()),
        operator("matmul", paddle.matmul, {"X": STACK, "Y": OTHER}, STACK @ OTHER),
        operator("matmul", None, {"X": X, "Y": X}, X.T @ X / 2, transpose_X=True, alpha=0.5),
    ],
    ids=lambda case: case["op_type"],
)
def test_an_operator_runs_by_its_name_in_ops_yaml_and_by_its_legacy_one(case):
    assert outcome(forward(check_pir=True), **case) is None
    assert outcome(gradient(), **case) is None
    wrong = {"outputs": {"Out": case["outputs"]["Out"] * 1.01}}
    assert_raised(outcome(forward(check_dygraph=False), **case | wrong), Mismatch, "(legacy)")


def test_a_name_that_fits_two_operators_keeps_its_legacy_meaning(monkeypatch):
    ran, fetch = set(), Legacy.fetch
    monkeypatch.setattr(Legacy, "fetch", lambda op, x: ran.add(op.spec.proto.type) or fetch(op, x))
    assert outcome(forward(), **operator("mean", paddle.mean, {"X": X}, X.mean())) is None
    assert ran == {"mean"}


class Watching(hooks.Hook, hooks.Tap):
    def __init__(self):
        self.runs, self.pulls = set(), set()

    def tap(self, name, record):
        return self

    def forward(self, function, tensors):
        self.runs.add(function.__qualname__.partition(".")[0])
        return function(tensors)

    def backward(self, pull, wrt):
        self.pulls.add(type(pull.func.__self__).__name__)
        return pull


def test_every_mode_and_its_backward_go_through_the_hook():
    with hooks.installed(hook := Watching()):
        assert outcome(gradient(check_pir=True), **tanh(paddle.tanh, X)) is None
    assert (hook.runs, hook.pulls) == ({"Operator", "Pir", "Legacy"}, {"Pir", "Legacy"})


def test_an_attribute_reaches_every_mode_by_its_name_in_ops_yaml():
    def reordered(bias, x, y, alpha=1.0, beta=1.0):
        return paddle.addmm(bias, x, y, beta, alpha)

    inputs, out = {"Input": X[:10], "X": X.T, "Y": X}, X[:10] + X.T @ X / 2
    for api in (paddle.addmm, reordered):
        assert not notes_of(
            forward(check_pir=True), **operator("addmm", api, inputs, out, alpha=0.5)
        )


def test_a_name_that_nothing_takes_is_refused_or_is_noted_as_a_leftover():
    for check in (forward(), gradient()):
        assert_raised(outcome(check, **tanh(attrs={"sharpness": 2})), UsageError, "'sharpness'")
        assert "'axis': neither tanh nor" in notes_of(check, **tanh(attrs={"axis": -1}))
    elu = unary("elu", None, X, attrs={"Alpha": 0.5})
    assert_raised(outcome(gradient(), **elu), UsageError, "Did you mean 'alpha'?")
    extra = tanh(outputs={"Out": np.tanh(X), "XShape": X})
    assert "output 'XShape'" in notes_of(forward(), **extra)
    keyword = tanh(lambda x, *, gain=1: x.tanh() * gain, attrs={"gain": 2})
    assert_raised(outcome(forward(), **keyword), Mismatch, "(eager)")


def test_the_python_api_of_an_operator_without_a_phi_kernel_runs(monkeypatch):
    """Paddle has no kernel signature for a custom operator, and building one takes a minute."""

    def no_signature(*_):
        raise RuntimeError

    monkeypatch.setattr(
        type(paddle.base.framework._dygraph_tracer()), "_get_kernel_signature", no_signature
    )
    right = operator("elu", lambda x, a: x.clip(0) + a * x.clip(max=0).expm1(), {"X": X}, X)
    right |= {"attrs": {"alpha": 2.0}, "outputs": {"Out": np.where(X > 0, X, 2 * np.expm1(X))}}
    assert "python_api" not in notes_of(forward(check_pir=True), **right)
    wrong = right | {"python_api": lambda x, a: x * 0}
    for check in (forward(), forward(check_dygraph=False, check_pir=True)):
        assert_raised(outcome(check, **wrong), Mismatch)


@pytest.mark.parametrize("answer", [False, np.False_, np.array([True, False])])
def test_a_customized_checker_may_answer_instead_of_raising(answer):
    def check(checker):
        return outcome(lambda self: self.check_output_customized(checker), **tanh())

    assert_raised(check(lambda outs: answer), Mismatch, "checker rejects")
    assert check(lambda outs: np.allclose(outs[0], np.tanh(X))) is None


def test_data_that_are_all_zero_pass_as_a_derived_edge_case_only():
    assert_raised(outcome(forward(), **tanh(x=X * 0)), Inconclusive, "all zero")
    ordinary = type("Ordinary", (opvet.OpTest,), {"test": forward()})
    assert outcome(forward(), ordinary, **tanh(x=X * 0)) is None
    cast = np.tanh(X).astype("int64")
    assert_raised(outcome(forward(), ordinary, **scale(None, cast, cast)), Inconclusive, "all zero")

    def on_purpose(self):
        self.inputs = {"X": np.zeros_like(cast)}

    assert outcome(forward(), ordinary, **scale(None, cast, cast), setUp=on_purpose) is None


def test_zeros_pass_after_other_data_in_the_same_test_but_are_still_compared():
    def check_both(self):
        self.check_output()
        self.inputs, self.outputs = {"X": X * 0}, {"Out": X * 0}
        self.check_output()

    assert outcome(check_both, **tanh()) is None
    assert_raised(outcome(check_both, **tanh(lambda x: x.tanh() + (x == 0).double())), Mismatch)


def test_a_sampler_is_held_to_its_stated_gradient_alone():
    def check(stated):
        given = {"user_defined_grads": [stated], "user_defined_grad_outputs": [X]}
        return outcome(gradient(**given), **unary("poisson", paddle.poisson, X, X * 0 + 5))

    assert check(X * 0) is None
    assert_raised(check(X), Mismatch)


def test_zeros_on_purpose_pass_beside_another_class_of_the_same_operator(monkeypatch):
    def on_purpose(self):
        self.inputs = {"X": np.zeros_like(X)}

    class Ordinary:
        def setUp(self):
            self.op_type = "tanh"

    case = tanh(x=X * 0, setUp=on_purpose, __module__=__name__)
    assert_raised(outcome(forward(), **case), Inconclusive, "all zero")
    monkeypatch.setitem(globals(), "Ordinary", Ordinary)
    assert outcome(forward(), **case) is None


def test_an_expectation_of_nan_throughout_passes_only_if_it_is_meant():
    case = unary("sqrt", paddle.sqrt, X * np.nan, -np.abs(X))
    assert_raised(outcome(forward(), **case), Inconclusive, "NaN throughout")
    assert outcome(forward(), **case, setUp=lambda self: np.nan) is None
    assert outcome(forward(), **case | {"inputs": {"X": X * np.nan}}) is None


@pytest.mark.parametrize("other", [paddle.sin, lambda x: x * 0])
def test_a_right_gradient_of_another_function_fails(other):
    assert_raised(outcome(gradient(), **tanh(other)), Mismatch, "differs from that of tanh (eager)")


def test_a_public_api_may_lack_an_attribute_of_the_operator():
    case = scale(paddle.scale, X, X * 2) | {"public_python_api": lambda x: x * 1}
    for eager in (True, False):
        assert outcome(gradient(check_prim_pir=True, check_dygraph=eager), **case) is None


def test_a_named_output_that_python_api_detaches_does_not_pass():
    def halves(x, sections, axis):
        return x[:, :5] * 1, x[:, 5:].detach()

    parts = [("left", X[:, :5]), ("right", X[:, 5:])]
    case = operator("split", halves, {"X": X}, parts, num=2, axis=1)
    assert outcome(gradient(output=["left"]), **case) is None
    assert_raised(outcome(gradient(output=["left", "right"]), **case), Inconclusive, "detached")


def test_a_gradient_check_of_integer_results_does_not_pass():
    case = operator("arg_max", paddle.argmax, {"X": X}, X.argmax(0), axis=0)
    assert outcome(gradient(), **case).startswith("skipped: nothing ran")


def test_a_stated_surrogate_for_one_input_does_not_excuse_another():
    def api(x, y):
        return x + (x.round() - x).detach() + with_gradient_times(KIT, 2.0)(y)

    case = operator("elementwise_add", api, {"X": X, "Y": X + 1}, X)
    check = gradient(["X", "Y"], user_defined_grads=[np.ones_like(X) / X.size])
    assert_raised(outcome(check, **case), Mismatch, "input Y")


@pytest.mark.parametrize(("factor", "verdict"), [(1, type(None)), (1.1, Mismatch)])
def test_a_test_can_fetch_and_compare_gradients_by_itself(factor, verdict):
    def check(self):
        found = self._get_gradient(["X"], paddle.CPUPlace(), ["Out"], None)
        stated = (1 - np.tanh(X) ** 2) / X.size * factor
        self._assert_is_close([stated], found, ["X"], 0.005, "On the CPU")

    assert isinstance(outcome(check, **tanh()), verdict)


def test_the_in_place_form_can_be_checked_alone():
    def check(self):
        self.check_inplace_output_with_place(paddle.CPUPlace())

    assert outcome(check, **tanh()) is None
    assert_raised(outcome(check, **tanh(outputs={"Out": X})), Mismatch, "(in-place)")
    assert outcome(check, **tanh(None)).startswith("skipped: nothing ran")
