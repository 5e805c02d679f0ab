"""Off-policy evaluation: what a policy would have earned, judged from a log alone."""
