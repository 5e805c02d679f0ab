"""The relive command."""
