"""This package defines the command line, and holds little but options.

`main.py` registers the commands, each of which has a file of its own name. A test command only
returns the `Suite` or `PythonTests` that it wants run. `driver.py` adds the options that all test
commands share, hands the work to `runner/`, and turns a `UsageError` into exit status 2. A command
imports what it needs only when it runs, so that the others start quickly.
"""
