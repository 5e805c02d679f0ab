"""Offline RL: CQL and IQL."""
