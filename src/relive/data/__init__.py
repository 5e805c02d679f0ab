"""Logged experience, in and out. Needs no torch."""
