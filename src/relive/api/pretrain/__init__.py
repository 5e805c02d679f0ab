"""Training a dynamics model or a VAE on its own."""
