"""Kernels, their sums and products, and gradient descent on them in closed form."""

from jdistest.kernels.custom import Transformed
from jdistest.kernels.families import Gaussian, Kernel, Laplace, Matern, Periodic, Sobolev

__all__ = ["Gaussian", "Kernel", "Laplace", "Matern", "Periodic", "Sobolev", "Transformed"]
