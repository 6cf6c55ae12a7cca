"""Paddle's OpTest, on opvet's checks."""
