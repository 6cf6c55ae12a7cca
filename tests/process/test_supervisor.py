"""A supervised child that dies costs one step."""

import os
import sys
import time
from contextlib import closing

import pytest
from commands import call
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


GARBAGE_AT_THE_FORK = """
import os
from opvet.process.supervisor import crash_in_fork

class OwnsThreads:
    def __init__(self):
        self.cycle, self.owner = self, os.getpid()
    def __del__(self):
        if os.getpid() != self.owner:
            os.abort()

os.register_at_fork(before=OwnsThreads, after_in_child=lambda: [[] for _ in range(100_000)])
print(crash_in_fork(lambda: [[] for _ in range(100_000)]), crash_in_fork(os.abort).cause)
"""


def test_a_fork_does_not_die_of_its_parents_garbage_even_before_its_work_begins():
    assert call(sys.executable, "-c", GARBAGE_AT_THE_FORK).stdout == "None SIGABRT\n"
