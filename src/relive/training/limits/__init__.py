"""Constrained RL: limits on figures of `info`, which training keeps by a penalty that it finds itself."""
