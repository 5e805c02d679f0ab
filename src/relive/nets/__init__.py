"""Torch modules: layers, encoders, heads and normalisers."""
