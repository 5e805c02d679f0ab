"""The algorithms. Each keeps its settings in a file without torch, so that help and errors are quick."""
