"""Audit Python tests, in a child process that imports each test file once.

In the parent, `target.py` finds the files, and `baseline.py` runs their tests and plans the
mutants. `tester.py` then runs the tests against each mutant, and `advice.py` explains a survivor.
They reach the child through `client.py`, and `plugin.py` answers there.

In the child, `checks.py` finds the operators that are given to opvet's checks, and `named.py` finds
those that `--op` names. Each call then goes through `wrapper.py`, which logs or mutates it as the
state in `injector.py` says. `recording.py` turns a call into data, from which `applicable.py` and
`hidden.py` work out the mutants that apply.

The other files keep the count fair. `identity.py` tells operators apart, `origins.py` notices a
result that is compared with itself, and `importing.py` notices calls that no mutant can reach.
`draws.py` repeats a test's random data, and `tolerances.py` records its tolerances for the advice.
`frames.py` reads the stack and the source for these.
"""
