"""This package holds all that opvet knows of JAX. Importing it does not import JAX.

`adapter.py` implements `Framework`. It takes gradients through `linearizing.py`, which runs the
compiled programs of `programs.py` where it can. `fusing.py` compiles a function whole for the many
shapes of a sweep, and `widening.py` runs a reference in float64. `interception.py` serves audits,
and `spelling.py` serves scripts.
"""
