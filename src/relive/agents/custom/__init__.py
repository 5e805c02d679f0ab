"""Algorithms that users write outside the package."""
