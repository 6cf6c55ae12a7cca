"""`opvet kernel --sweep` runs an operator's tiling and kernel at the shapes where they change.

A form (`forms.py`) says how the shapes of the operands relate to each other. The user states it, or
`guessing.py` searches for it among the proposals of `candidates.py`. `lengths.py` asks the tiling
which lengths are worth a launch, and `trials.py` makes one launch with inputs from `values.py`.
`oracles.py` judges the results, against `reference.py` if there is a reference, and `faults.py`
shrinks and reports what fails. `combination.py` does all of this for one combination of dtypes.
`operator_sweep.py` gives its verdict, with `advice.py` where the user must supply something, and
`suite.py` is the command.
"""
