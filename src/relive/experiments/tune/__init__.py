"""`relive tune`: hyperparameter search."""
