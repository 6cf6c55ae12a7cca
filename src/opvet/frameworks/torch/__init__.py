"""All that opvet knows of PyTorch. Importing this package does not import PyTorch."""
