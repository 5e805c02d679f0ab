"""Actors, which collect experience: from environments, games, other processes or the user's own program."""
