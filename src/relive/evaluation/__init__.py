"""Playing a saved policy: scores, baselines, videos and recordings."""
