"""`opvet new` writes a test of a function or a module, after running every part of that test.

`function.py` imports the function that the user named, and `examples.py` guesses its arguments.
`start.py` picks the first call that runs, `cases.py` adds boundary cases and options to it, and
`references.py` proposes functions that may compute the same. The file in the making is a `Draft`.
`explore.py` runs the draft's own tests through `trials.py`, and so decides what the file keeps.
`draft.py` renders the result as a pytest file, and `op_test.py` renders it for Paddle's repository.
`supervise.py` runs all this in a child process, because a wrong guess may crash the function.
"""
