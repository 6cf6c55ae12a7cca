"""Compare arrays, and decide how much error is fair. No framework is involved here.

`values.py` compares a result with what it should be. It gets a bound from `tolerance.py`, which
builds on the limits of each dtype in `precision.py` and on the movements that `perturb.py`
measures. `envelope.py` widens the bound for errors that those do not reveal, `conventions.py`
lists the cases that have several right answers, and `bias.py` finds a steady factor within the
bound. `scan.py` finds the wrong elements in blocks, and `patterns.py` and `picture.py` describe
them. `structure.py` walks through nested results, and `device.py` lets all this run on a GPU.
"""
