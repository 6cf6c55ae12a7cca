"""This package holds all that opvet knows of PyTorch. Importing it does not import PyTorch.

`adapter.py` implements `Framework`, with `tensors.py` for conversions, `autograd.py` for gradients
and `tf32.py` for a GPU's settings. `widening.py` runs a reference in float64, through a mode from
`dispatch.py`. `interception.py` serves audits, `layers.py` serves `locate`, and `spelling.py`
serves scripts.
"""
