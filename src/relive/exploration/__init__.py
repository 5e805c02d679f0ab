"""Exploration rules: epsilon-greedy, Boltzmann and action noise. Nothing here imports torch."""
