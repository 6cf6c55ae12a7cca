"""Checks share the process with each other and with the user, and leave its settings alone."""

import multiprocessing
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from kits import normal

import opvet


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


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_made_during_another_threads_check_can_run_checks():
    inside, forked = threading.Event(), threading.Event()

    def waits(x):
        inside.set()
        forked.wait()
        return x

    def check(fn):
        opvet.check_output(fn, np.ones(2), ref=np.copy)

    child = multiprocessing.get_context("fork").Process(target=check, args=[np.copy])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(check, waits)
        inside.wait()
        child.start()
        forked.set()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
