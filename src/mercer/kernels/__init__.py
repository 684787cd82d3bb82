"""Kernels that compose: scale them, add them, multiply them and raise them to integer powers."""

from mercer.kernels._base import Constant, Kernel
from mercer.kernels._standard import RBF, Linear, Polynomial, Sigmoid

__all__ = ["RBF", "Constant", "Kernel", "Linear", "Polynomial", "Sigmoid"]
