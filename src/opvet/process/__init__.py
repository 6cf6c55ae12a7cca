"""This package starts child processes, turns their crashes and hangs into findings, and ends them.

`child.py` runs Python code in a child, and `program.py` runs a compiled program. `supervisor.py`
starts a Python child again after it dies, and `guard.py` runs a whole command in one. Every child
leads a process group, which `cleanup.py` registers with the `janitor.py` process, so that the group
ends even if its parent is killed. `shutdown.py` runs the exit handlers that a fork would skip, and
`cores.py` divides the cores among workers.
"""
