"""A patch may add these two files beside a test, so they must work without opvet.

`expected_output.h` has the assertions. It runs `expected_output.py` to draw random inputs and to
call the reference.
"""
