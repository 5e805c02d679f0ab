"""The training loop, the learner and validation."""
