"""`opvet kernel --fix`: a patch that makes unchecked Ascend C tests check.

`suite.py` is the command, and gives each test file to `engine.py`. That gathers the `evidence.py`
of each case, and asks `proposals.py` for repairs, the least first: those of `by_script.py`, which
make the test's own compare script count, those of `by_data_files.py`, which compare with what its
data script expects, those of `by_reference.py`, for which `readings.py` says what call a launch
stands for and `blame.py` whether a mismatch is a real fault, and that of `by_marks.py`, for an idle
kernel. A repair is a few edits (`patch.py`), placed by `cpp_edits.py`, `script_edits.py` and
`data_edits.py`. None is believed until `bench.py` has run and audited it in a `mirror.py` of the
user's tree. `shipped/` has the two files that a patch may add.
"""
