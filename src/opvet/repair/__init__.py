"""`opvet kernel --fix` writes a patch that makes unchecked Ascend C tests check their output.

`suite.py` is the command, and gives each test file to `engine.py`. That gathers the `evidence.py`
of each case, and asks `proposals.py` for repairs, smallest first. `by_script.py` makes the test's
own compare script count, `by_data_files.py` compares with what its data script expects,
`by_reference.py` compares with a reference, and `by_marks.py` asserts that the kernel writes at
all.

To call a reference (`reference.py`), `readings.py` works out which calls a launch may stand for,
using the `source_numbers.py` of the test. `trials.py` tries each, `closeness.py` predicts whether
the patched test would pass, and `blame.py` tells a real fault from a wrong guess.

A repair is a few edits (`patch.py`), which `cpp_edits.py`, `script_edits.py` and `data_edits.py`
place. It is offered only after `bench.py` has run and audited it in a `mirror.py` of the user's
tree. `shipped/` has the two files that a patch may add.
"""
