"""The off-policy actor-critics: DDPG, TD3 and SAC."""
