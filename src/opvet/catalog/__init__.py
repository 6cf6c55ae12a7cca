"""The operator catalogue: each operator is described once as data, and swept in every framework.

The TOML files in `entries/` give each operator an example, a NumPy reference and its call in each
framework. `definitions.py` has the references that are too long for one line. `entry.py` reads and
validates an entry, and turns its expressions into functions and arrays. `suite.py` is the command
`opvet catalog`, which sweeps each entry in a supervised process for each framework.
"""
