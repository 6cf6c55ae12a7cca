"""A supervised child that dies costs one step."""

import os
import time
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opvet import Mismatch
from opvet.process.supervisor import ChildError, Supervisor


def walk(deadly, steps):
    survived = []
    for step in "abcd":
        if step not in steps.fatal:
            steps.enter(step)
            if step in deadly:
                os._exit(3)
            survived.append(step)
    return survived, {step: death.cause for step, death in steps.fatal.items()}


@settings(max_examples=6)
@given(st.sets(st.sampled_from("abcd")))
def test_each_fatal_step_is_named_and_every_other_is_taken(deadly):
    with closing(Supervisor(walk, 60)) as supervisor:
        survived, deaths = supervisor.run(deadly)
    assert survived == sorted(set("abcd") - deadly)
    assert deaths == dict.fromkeys(deadly, "exit status 3")


def test_work_that_hangs_wherever_it_starts_is_given_up():
    with pytest.raises(Mismatch, match=r"Stopped after 0\.05 s") as caught:
        Supervisor(lambda *_: time.sleep(600), 0.05).run(None)
    assert caught.value.findings[0].kind == "timeout"


def test_an_error_in_the_work_itself_is_no_verdict_on_an_operator():
    supervisor = Supervisor(lambda *_: [][0], 60)
    with closing(supervisor), pytest.raises(ChildError, match="IndexError"):
        supervisor.run(None)
