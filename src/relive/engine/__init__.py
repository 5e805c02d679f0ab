"""Turns losses into fast updates. Knows nothing of reinforcement learning."""
