"""Compile, cache and run C and C++: the layer under every way in that needs a compiler."""
