"""What is called, with which arguments, parameters and reference.

`arguments.py` takes a user's call apart, and `holdings.py` finds the parameters that its function
holds. Together they give a `Call`: the operator as a function of flat tensors, at NumPy inputs.
`backward.py` runs its backward pass on arrays, and `reference.py` binds a reference to the same
inputs. `writes.py`, `repeat.py` and `accelerator.py` observe how a call behaves.
"""
