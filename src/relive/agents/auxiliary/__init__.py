"""Auxiliary modules, which learn beside any agent and may transform its batches."""
