"""Checkpoints, and the other files that a run saves."""
