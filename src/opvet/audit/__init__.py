"""Mutation testing of operators: count the mutants that tests kill. See docs/audit.md."""
