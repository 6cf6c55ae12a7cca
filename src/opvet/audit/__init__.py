"""`opvet audit` does mutation testing: it counts the mutants of an operator that its tests kill.

`suite.py` hands each path to a target, whose interface is in `target.py`, and `score.py` adds up
the verdicts. The targets are `python/` for pytest files, `ascend.py` for Ascend C tests, and
`comparison.py` for C++ comparison files. All three share the changes to an array in `changes.py`.
`mutants.py` adds the mutants of an operator that is called from Python, and `ascend_mutants.py`
those of an Ascend C kernel.
"""
