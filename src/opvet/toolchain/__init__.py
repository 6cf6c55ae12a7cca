"""Compile, cache, read and run C and C++, for every command that needs a compiler.

`compiler.py` finds a compiler, and `steps.py` describes its commands as data. `build.py` runs the
steps that `cache.py` has no result for, and `inputs.py` works out which files each result depends
on. `lexer.py` splits C++ into tokens, `outline.py` groups those into declarations, and `sources.py`
follows a file's includes. `diagnostics.py` parses a compiler's errors. `gtest.py` runs the cases of
a GoogleTest program, and `events.py` reads what that program reports through the C++ code in
`support/`.
"""
