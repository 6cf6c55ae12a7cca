"""Plant faults, and count those that a test catches. docs/audit.md describes it."""
