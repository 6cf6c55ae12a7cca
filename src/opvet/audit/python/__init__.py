"""The audit of Python tests. Read `target.py` first, then `baseline.py` and `tester.py`."""
