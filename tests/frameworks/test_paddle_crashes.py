"""A Paddle kernel that dies of what is left out gives a finding, and the process lives."""

import paddle
import pytest
from kits import Paddle, normal

import opvet
from opvet.frameworks.paddle import omissions

CRASHING = {
    "Cross": (paddle.cross, (4, 3), (4, 3)),
    "Solve": (paddle.linalg.solve, (3, 3), (3, 2)),
    "Prelu": (paddle.nn.functional.prelu, (2, 3, 4), (3,)),
}


def tensors(*shapes):
    return [Paddle().tensor(normal(*shape, seed=seed)) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("name", CRASHING)
def test_a_backward_that_dies_of_a_frozen_input_is_a_finding(name):
    fn, *shapes = CRASHING[name]
    with pytest.raises(opvet.Mismatch, match=f"needed for input [01] of {name}") as caught:
        opvet.check_grad(fn, *tensors(*shapes))
    (finding,) = caught.value.findings
    assert (finding.kind, finding.cause) == ("crash", "SIGSEGV")


def test_a_backward_that_dies_of_an_unused_result_is_a_finding():
    with pytest.raises(opvet.Mismatch, match="a result of BroadcastTensors is unused"):
        opvet.check_grad(lambda *xs: paddle.broadcast_tensors(xs), *tensors((1, 3), (4, 1)))


def test_a_constant_inside_the_function_counts_as_frozen():
    x, constant = tensors((4, 3), (4, 3))
    with pytest.raises(opvet.Mismatch, match="needed for input 1 of Cross"):
        opvet.check_grad(lambda x: paddle.cross(x, constant).tanh(), x)


def test_a_kernel_that_survives_is_forked_for_only_once(monkeypatch):
    forks, fork = [], omissions.crash_in_fork
    monkeypatch.setattr(omissions, "crash_in_fork", lambda run: forks.append(run) or fork(run))
    monkeypatch.setattr(omissions, "_survived", set())
    for _ in range(3):
        opvet.check_grad(paddle.multiply, *tensors((4, 3), (4, 3)))
    assert len(forks) == 2  # One is for each input.
