"""Tabular Q-learning, and one-step lookahead through a learned model."""
