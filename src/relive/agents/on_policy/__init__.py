"""Agents that learn from their latest rollouts alone."""
