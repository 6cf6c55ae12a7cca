"""The audit of Python tests. Read `target.py` first, then `host.py` and `stage.py`."""
