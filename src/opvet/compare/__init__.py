"""Comparison and error bounds, on NumPy arrays alone."""
