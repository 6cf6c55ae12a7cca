"""This package supplies Paddle's `OpTest` base class, built on opvet's checks.

`case.py` has the class, and translates Paddle's keywords. `spec.py` reads a test's inputs, outputs
and attributes, whose names `names.py` resolves. `modes.py` makes one `Call` for each way of running
the operator: through its Python API (`api.py`), as a PIR program (`pir.py`) or by its legacy name
(`legacy.py`), on the device that `places.py` chooses. `outputs.py`, `gradients.py` and
`sweeping.py` judge those calls, and `intent.py` reads a test's code to tell whether it checks
anything. To run Paddle's own files, `imports.py` answers their imports with the modules in
`standins/`, `paddle_env.py` sets up what Paddle's runner would, and `preload.py` imports the
frameworks once for all files. `describing.py` goes the other way, from a call to a test's terms.
"""
