"""This package runs the cases of every test command through one pytest session.

`job.py` starts the session with a `RunPlan` from `plan.py`, which `plugin.py` reads in every pytest
process. A suite's tasks become pytest items in `tasks.py`. For Python tests, `collect.py` finds the
files, `isolation.py` starts a child for each, and `relay.py` runs the file there. `server.py` keeps
such a file open for an audit, and `paddle.py` adapts pytest to Paddle's files. `shard.py`,
`workers.py` and `ssh.py` divide the work. Findings travel on pytest's reports (`reports.py`), to
which `known.py` applies the known failures, and `session.py` records them as cases. Only
`internals.py`, `workers.py` and `ssh.py` call private functions of pytest and xdist.
"""
