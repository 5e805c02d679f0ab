"""Data types, schedules, seeds, errors and atomic files. Nothing here imports torch."""
