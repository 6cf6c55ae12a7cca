"""Modules that Paddle's test files import from their own folder, under the same names."""
