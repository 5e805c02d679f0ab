"""Who steps the environments."""
