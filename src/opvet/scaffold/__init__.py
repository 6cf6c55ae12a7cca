"""`opvet new`: find out how a function can be called, and write a test of it."""
