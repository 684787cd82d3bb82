"""Functions in a reproducing kernel Hilbert space, as objects."""

from mercer.rkhs._function import Function

__all__ = ["Function"]
