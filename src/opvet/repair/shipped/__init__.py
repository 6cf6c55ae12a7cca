"""The files that a patch adds beside a test. They must work without opvet."""
