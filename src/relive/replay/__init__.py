"""Storing and sampling experience, with NumPy and Numba."""
