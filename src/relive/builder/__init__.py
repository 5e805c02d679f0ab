"""From settings and an environment to the components of a run."""
