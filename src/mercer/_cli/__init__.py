"""The command line. Only `main` and `commands` load at start, and they import nothing heavy."""
