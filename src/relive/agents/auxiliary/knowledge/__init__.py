"""Reward machine states, and potential-based reward shaping."""
