"""Making environments, and turning their spaces into arrays and back."""
