"""A learned dynamics model, and Dyna."""
