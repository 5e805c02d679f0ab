"""Image observations: detecting them, and choosing how they are stored."""
