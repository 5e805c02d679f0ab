"""Running statistics that keep observations, rewards and values at a size that a network can learn."""
