"""These modules replace those that Paddle's test files import from their own folder.

Each has the name and the interface of the original. `op_test.py` exports `OpTest` and its helpers,
and `gradient_checker.py` checks higher derivatives. `op.py` and `testsuite.py` run a legacy
operator on a scope, and `utils.py` and `decorator_helper.py` switch modes around a test.
"""
