"""`opvet diff` builds GoogleTest sources against several libraries, and compares the results.

`suite.py` leads a run. `backends.py` finds the libraries and `sources.py` the tests. `pruning.py`
compiles each file with the steps of `building.py`, and has `cuts.py` remove what fails, with link
errors placed by `symbols.py`. `plan.py` then says which cases each library can run. `running.py`
runs a case in the host programs of `host.py`, whose C++ is in `support/`, and `observation.py`
reads what it recorded. `differences.py` compares two observations through `text.py` and
`values.py`, and `verdict.py` judges the case. `causes.py` and `table.py` summarise the run, and
`baseline.py` saves it. `audit.py` mutates the library calls that `hooks.py` wraps, and `generate/`
writes tests.
"""
