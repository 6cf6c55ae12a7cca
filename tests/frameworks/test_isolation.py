"""Checks share the process with each other and with the user, and leave its settings alone."""

import multiprocessing
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from kits import normal

import opvet
from opvet.frameworks.torch import tf32

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|torch.jit)")


def in_fork(run):
    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    return child


def status_of(child):
    child.join(60)
    child.kill()
    return child.exitcode


def test_checks_from_several_threads_pass_and_leave_the_process_as_it_was():
    x = torch.tensor(normal(8, 9))

    def check(_):
        opvet.check_grad(torch.tanh, x, order=2)
        opvet.check_output(lambda x: x + 0 * torch.rand(1), x, ref=lambda x: x)

    check(0)
    filters, state = list(warnings.filters), torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(12)))
    assert warnings.filters == filters
    assert torch.equal(torch.get_rng_state(), state)


def test_a_fork_made_during_another_threads_check_can_run_checks():
    inside, forked = threading.Event(), threading.Event()

    def waits(x):
        inside.set()
        forked.wait()
        return x

    def check(fn):
        opvet.check_output(fn, np.ones(2), ref=np.copy)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(check, waits)
        inside.wait()
        child = in_fork(lambda: check(np.copy))
        forked.set()
    assert status_of(child) == 0


BACKENDS = torch.backends
LEVELS = BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn, BACKENDS.mkldnn.matmul


def older_switches():
    precision = torch.get_float32_matmul_precision()
    return BACKENDS.cudnn.allow_tf32, BACKENDS.cuda.matmul.allow_tf32, precision


def newer_switches():
    return [level.fp32_precision for level in LEVELS]


@pytest.mark.parametrize(
    "choose",
    [
        lambda: None,
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: torch._C._set_cublas_allow_tf32(True),
        lambda: torch._C._set_cudnn_allow_tf32(False),
    ],
)
def test_tf32_is_off_by_both_kinds_of_switch_and_comes_back(choose):
    def run():
        choose()
        before = older_switches(), newer_switches()
        with ExitStack() as stack:
            tf32.turn_off(stack)
            assert older_switches() == (False, False, "highest")
            assert "tf32" not in newer_switches()
        assert (older_switches(), newer_switches()) == before

    assert status_of(in_fork(run)) == 0


def test_a_level_that_inherits_tf32_still_inherits_afterwards():
    def run():
        BACKENDS.set_flags("tf32")
        with ExitStack() as stack:
            tf32.turn_off(stack)
            assert set(newer_switches()) == {"ieee"}
        assert set(newer_switches()) == {"tf32"}
        BACKENDS.set_flags("ieee")
        assert set(newer_switches()) == {"ieee"}

    assert status_of(in_fork(run)) == 0
