"""DQN and its variants, up to Rainbow."""
