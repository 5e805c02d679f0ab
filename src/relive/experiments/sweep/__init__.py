"""`relive sweep`: a grid of settings, with several seeds."""
