"""Training metrics, as CSV and TensorBoard files."""
