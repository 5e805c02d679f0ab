"""Frames from an environment, and a window that shows them."""
