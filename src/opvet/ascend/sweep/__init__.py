"""`opvet kernel --sweep`: an operator's own tiling and kernel, at the shapes where they change.

A form (`forms.py`) says how the shapes of the operands go together. The user states it, or
`guessing.py` finds it. `lengths.py` asks the tiling which lengths are worth a launch, `trials.py`
makes one launch, `oracles.py` judges its values, and `faults.py` shrinks and words what fails.
`combination.py` sweeps one combination of dtypes with all of these, `operator_sweep.py` gives its
verdict, and `suite.py` is the command.
"""
