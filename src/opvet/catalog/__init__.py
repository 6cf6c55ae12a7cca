"""The operator catalogue: each operator described once as data, and swept in every framework."""
