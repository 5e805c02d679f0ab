"""Many runs: sweeps and hyperparameter search."""
