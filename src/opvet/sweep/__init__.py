"""Derive hundreds of inputs from one example, and check an operator on each: `opvet.check`.

`check.py` turns the user's options into one configuration for each variation of the example
(`binding.py`, `variations.py`, `attributes.py`), and `engine.py` runs those and gives the verdict.
Each sweep has four steps, which `explore.py` drives.

1. `infer.py` learns which inputs are valid, and records that in a `space.py`. It experiments
   through `probe.py`. `roles.py`, `structure.py` and `axes.py` each answer one of its questions.
2. `generate.py` orders the samples. `shapes.py` and `lengths.py` choose their shapes, and
   `values.py` and `indices.py` choose their values.
3. `outputs.py` with `oracle.py`, `gradients.py` and `ways.py` look for a defect at each sample.
   `refusals.py` and `preconditions.py` decide whether an exception is one.
4. `severity.py`, `rarity.py` and `doubts.py` make each defect a fault, a note or a reason for an
   inconclusive verdict. `shrink.py` reduces a fault, and `saving.py` saves it for a replay.

`subject.py`, `sample.py` and `results.py` hold the data that the steps share. `reuse.py` is one
more check for compiled operators, and `progress.py` shows which input is being tried.
"""
