"""Tensor formulas with no state: targets, losses and action distributions."""
