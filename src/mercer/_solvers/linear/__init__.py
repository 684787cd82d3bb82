"""Solvers that hold the weight vector itself, in time and memory linear in the non-zeros."""
