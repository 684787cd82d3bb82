"""Functions in a reproducing kernel Hilbert space, as objects."""

from mercer.rkhs._function import Function
from mercer.rkhs._functional import Functional, minimize

__all__ = ["Function", "Functional", "minimize"]
