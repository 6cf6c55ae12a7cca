"""`opvet new`: write a test of a function or a module, after trying every part of it.

`function.py` finds what was named, and `examples.py` guesses its arguments. `start.py` picks a call
that runs, `cases.py` adds the boundary cases and options around it, and `references.py` offers what
may compute the same. `explore.py` runs the draft's own tests, through `trials.py`, to settle what
goes into the file. `draft.py` gives that as a pytest file, and `op_test.py` as one for Paddle's
repository. `supervise.py` keeps all this in another process, since a wrong guess may crash.
"""
