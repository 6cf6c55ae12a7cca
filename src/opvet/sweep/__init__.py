"""Which inputs are tried: `opvet.check` infers, generates, judges and shrinks them."""
