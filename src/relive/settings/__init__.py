"""Declaring, checking, reading and writing settings. Nothing here imports torch."""
