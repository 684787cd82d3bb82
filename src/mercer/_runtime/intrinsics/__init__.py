"""The LLVM code behind each operation that `vectors` and `crew` declare. Importing any of it imports Numba."""
