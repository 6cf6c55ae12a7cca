"""This package holds all that opvet knows of Paddle. Importing it does not import Paddle.

`adapter.py` implements `Framework`, with `tensors.py` for conversions and `autograd.py` for
gradients. Before a backward pass first leaves a gradient out, `omissions.py` tries it in a fork.
`interception.py` serves audits, `layers.py` serves `locate`, and `spelling.py` serves scripts.
"""
