"""All that opvet knows of JAX. Importing this package does not import JAX."""
