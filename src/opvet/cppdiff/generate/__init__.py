"""`opvet diff --generate` writes comparison tests for all that the libraries share.

`declarations.py` reads each library's functions and methods from its headers, and `surface.py`
pairs their overloads. `arguments.py` knows which values are worth giving to a parameter, `cases.py`
varies one of them at a time, and `writing.py` puts the cases into files.
"""
