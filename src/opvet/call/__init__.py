"""What is called, with which arguments, parameters and reference."""
