"""Compilation, vector instructions and threads: the only user of Numba and threadpoolctl."""
