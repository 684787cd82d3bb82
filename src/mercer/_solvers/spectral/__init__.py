"""Solvers that factorise a kernel matrix, or iterate on its products."""
