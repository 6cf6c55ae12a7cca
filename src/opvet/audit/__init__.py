"""Mutation testing of operators: count the mutants that tests kill. See docs/reference/audit.md."""
