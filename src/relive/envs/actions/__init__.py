"""Action spaces: their specification, and action masks."""
