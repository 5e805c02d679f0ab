"""The groups of settings that agents share. Nothing here imports torch."""
