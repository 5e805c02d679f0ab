"""Control from the latents of a VAE."""
