"""This package lets a user see a failure again, through a saved case or a stand-alone script.

`case.py` defines the stored format. `call.py` writes a user's call down for a case, and makes it
again for a replay. It has `source.py` turn functions and modules into source text, for which
`reads.py` tells what a function needs and `modules.py` tells what a module holds. `script.py` turns
a case into a script, and `literals.py` writes the arrays in both.
"""
