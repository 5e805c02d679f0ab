"""Actors in other processes, on this machine or through Ray."""
