"""The replay buffer and its samplers, in NumPy and Numba."""
