"""Reading and writing offline datasets. Nothing here imports torch."""
