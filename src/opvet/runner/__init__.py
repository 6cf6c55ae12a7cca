"""Runs cases through pytest. All use of the internals of pytest and xdist is in this package."""
