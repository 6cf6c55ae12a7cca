"""How a child process starts, dies and gets replaced."""
