"""`relive explain`: what a policy does, against its baselines, for the person who must sign it off."""
