"""Bind an operator, and its reference, to the inputs that a check is given.

`arguments.py` takes a user's call apart, and `holdings.py` finds the parameters that its function
holds. Together they make a `Call` (`call.py`), which is the operator as a function of flat tensors
at NumPy inputs. `backward.py` runs its backward pass on arrays, and `heap.py` lets large runs reuse
memory. `reference.py` binds a reference to the same inputs, and `pairing.py` matches its parameters
with the operator's. `constants.py` varies parameters that hold only ones or zeros. `writes.py`,
`repeat.py` and `accelerator.py` observe how a call behaves.

`hooks.py` is the one place where a tool such as the audit intercepts a call. Such a tool keeps the
call as `recorded.py` describes, and gets other values for its options from `options.py`.
"""
