"""Choosing the policy to save, and scoring it."""
