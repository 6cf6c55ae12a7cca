"""All that opvet knows of Paddle. Importing this package does not import Paddle."""
