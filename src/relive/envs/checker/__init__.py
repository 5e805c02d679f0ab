"""Checks of an environment for faults that would hurt learning."""
